"""A QNode as a torch layer that records its circuit once, and replays it."""

import copy
import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

import numpy as np
import pennylane as qml
import torch
from pennylane.operation import Operator
from pennylane.ops.qubit.state_preparation import TOLERANCE
from pennylane.qnn import TorchLayer
from torch import Tensor

from qdp_plugins.pennylane.device import NAME, OWN_GRADIENTS, QdpDevice
from qdp_plugins.replay import Excuse, Replayer, Subject, Unrepeatable, Watcher
from qdp_plugins.torch_modes import assert_in_graph, in_graph

NORM_TOLERANCE = TOLERANCE + 1e-5  # as PennyLane's own check has it


class QdpLayer(TorchLayer):
    """`qml.qnn.TorchLayer`'s arguments, results and `state_dict`, without building the circuit again in each call.

    A circuit that cannot be replayed runs as it does in a TorchLayer, and `obstacle` then says why.
    """

    def __init__(
        self,
        qnode: qml.QNode,
        weight_shapes: Mapping[str, int | Sequence[int]],
        init_method: Callable[[Tensor], Tensor] | Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(qnode, weight_shapes, init_method)
        # TorchLayer's own list of the weights would miss the swaps of torch.func and Opacus.
        self._weight_names = tuple(self.__dict__.pop("qnode_weights"))
        self._set_up()

    def _set_up(self) -> None:
        self._replayer = Replayer(_Evaluation(self.qnode, (self.input_arg, *self._weight_names)))

    @property
    def obstacle(self) -> str | None:
        """What kept the last call's circuit from being replayed, if anything."""
        return self._replayer.obstacle and f"The circuit {self._replayer.obstacle}."

    def forward(self, inputs: Tensor) -> Tensor:
        own = self._parameters
        weights = [own[name] if name in own else getattr(self, name) for name in self._weight_names]
        return self._replayer(inputs, *weights)

    @property
    def func(self) -> Callable[..., Any]:
        """The circuit with these weights, for `qml.draw` and its like, which know a TorchLayer only by its name."""

        @wraps(self.qnode.func)
        def circuit(inputs: Tensor, **given: Any) -> Any:
            weights = {name: weight.to(inputs) for name, weight in self.qnode_weights.items()}
            return self.qnode.func(**{self.input_arg: inputs, **weights, **given})

        return circuit

    def __getattr__(self, name: str) -> Any:
        if name == "qnode_weights" and "_weight_names" in vars(self):
            return {name: getattr(self, name) for name in self._weight_names}
        if name == "__wrapped__":  # the QNode's would pass for this module's own signature
            raise AttributeError(name)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "qnode" and "_replayer" in vars(self):
            self._set_up()

    def __getstate__(self) -> dict[str, Any]:
        state = {key: value for key, value in super().__getstate__().items() if key != "_replayer"}
        state["qnode"] = qnode = copy.copy(self.qnode)
        qnode._tape = qnode._qfunc_output = None  # they hold the last batch
        # Pickle finds a function by its name, but `@qml.qnode` has given that name to the QNode.
        if getattr(inspect.getmodule(qnode.func), name := getattr(qnode.func, "__name__", ""), None) is self.qnode:
            state["qnode"] = f"{qnode.func.__module__}:{name}"
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        qnode = state["qnode"]
        super().__setstate__({**state, "qnode": pkgutil.resolve_name(qnode) if isinstance(qnode, str) else qnode})
        self._set_up()


class _Evaluation(Subject):
    """What a TorchLayer computes, as a function of the inputs and the weights."""

    forward, _evaluate_qnode = TorchLayer.forward, TorchLayer._evaluate_qnode

    def __init__(self, qnode: qml.QNode, names: tuple[str, ...], weights: Sequence[Tensor] = ()) -> None:
        self.qnode, self.names = qnode, names
        self.input_arg, self.qnode_weights = names[0], dict(zip(names[1:], weights))

    def __call__(self, inputs: Tensor, *weights: Tensor) -> Tensor:
        return _Evaluation(self.qnode, self.names, weights).forward(inputs)

    def look_into(self, item: Any, watcher: Watcher) -> bool:
        """What matters of PennyLane's objects and ours. The rest of them is caches and counters."""
        if isinstance(item, _Evaluation):
            watcher.add(item.qnode)
        elif isinstance(item, qml.QNode):
            watcher.watch_attributes(item, "device", "diff_method", "_shots")
            if not isinstance(item.device, QdpDevice):
                raise Unrepeatable(f"runs on {item.device.name}, and not on {NAME}")
            if item.shots or item._qfunc_uses_shots_arg or item.diff_method not in OWN_GRADIENTS:
                raise Unrepeatable("has shots, or a diff_method other than the device's own")
            watcher.watch_attributes(item, "func", "_compile_pipeline")
        elif isinstance(item, QdpDevice):
            watcher.watch_attributes(item, "_wires", "c_dtype", "torch_device", "validate", "_debugger", "tracker")
        elif isinstance(item, qml.Tracker):
            watcher.watch_attributes(item, "active")
            if item.active:
                raise Unrepeatable("is being tracked")
        elif isinstance(item, Operator) and type(item).__module__.startswith("pennylane."):
            if item.data:  # a Hamiltonian's words have none, so they cost nothing to check
                watcher.watch_attributes(item, *(name for name in ("data", "_data", "scalar") if name in vars(item)))
            watcher.add(item.data, *item.hyperparameters.values(), *getattr(item, "operands", ()))
        else:
            return isinstance(item, qml.wires.Wires | qml.measurements.Shots | Replayer)
        return True

    def is_part_of(self, module: torch.nn.Module) -> bool:
        return any(vars(part).get("qnode") is self.qnode for part in module.modules())

    def hidden_obstacle(self) -> str | None:
        for op in self.qnode._tape.operations:
            while isinstance(op, qml.ops.SymbolicOp):
                op = op.base
            if op.hyperparameters.get("seed", 0) is None:
                return f"has a {op.name} without a seed"
        return None

    def excuse(self) -> Excuse | None:
        """AmplitudeEmbedding and StatePrep look at the norms, to refuse them or to skip dividing by them."""
        frame = inspect.currentframe()
        while frame and frame.f_code is not qml.StatePrep._preprocess.__code__:
            frame = frame.f_back
        if frame is None or "norm" not in frame.f_locals:
            return None
        if frame.f_locals["normalize"]:
            return Excuse(np.zeros(1))
        return Excuse(np.ones(1), _require_unit if self.qnode.device.validate else None)


def _require_unit(norms: Tensor) -> None:
    rule, remedy = "The state must be a vector of norm 1.0", "Use 'normalize=True' to automatically normalize."
    if in_graph():
        assert_in_graph(((norms - 1).abs() <= NORM_TOLERANCE).all(), f"{rule}. {remedy}")
        return
    norms = torch.func.debug_unwrap(norms).detach().flatten()
    if (bad := ~((norms - 1).abs() <= NORM_TOLERANCE)).any():
        row = int(bad.byte().argmax())
        raise ValueError(f"{rule}, but row {row} has norm {norms[row].item():.6g}. {remedy}")
