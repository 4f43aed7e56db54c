"""The `qdp.gpu` device: its options, and how it takes part in PennyLane's workflow."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from operator import itemgetter
from typing import Any

import numpy as np
import pennylane as qml
import torch
from pennylane.allocation import Allocate
from pennylane.devices import DefaultQubit, Device, ExecutionConfig
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.devices.preprocess import device_resolve_dynamic_wires
from pennylane.exceptions import DeviceError
from pennylane.math import Interface
from pennylane.queuing import AnnotatedQueue
from pennylane.tape import QuantumScript
from pennylane.transforms.core import BoundTransform
from pennylane.typing import Result

from qdp_plugins.bridges.frameworks import framework_of
from qdp_plugins.pennylane.exact import exact_job
from qdp_plugins.pennylane.gradients.shifts import has_gradient, shifted_results
from qdp_plugins.pennylane.gradients.transform import MENDED
from qdp_plugins.pennylane.jobs import Context, run_jobs
from qdp_plugins.pennylane.sampled import STATISTICS, sampled_job
from qdp_plugins.pennylane.wires import listed_wires
from qdp_plugins.runtime.target import as_complex_dtype, as_device, default_device
from qdp_plugins.simulation import Settings
from qdp_plugins.torch_modes import uncompiled

NAME = "qdp.gpu"
OWN_GRADIENTS = ("best", "backprop", "adjoint", "device")  # all served by the fused adjoint pass


@simulator_tracking
@single_tape_support
class QdpDevice(DefaultQubit):
    """A simulator of states and density matrices that runs whole batches in fused kernels.

    Args:
        wires: their number or their labels. By default, those that each circuit uses.
        c_dtype: complex64 or complex128. By default the precision follows the circuit's tensors.
        torch_device: where to compute. By default the GPU that the tensors are on, else any GPU, else the CPU.
        seed: for shots. "global" draws one from NumPy's global generator.
        shots: deprecated by PennyLane in favour of `qml.set_shots`.
        validate: False skips the read-back that finds bad rows. Their results then hold NaN.
    """

    name = NAME

    # Only for a DefaultQubit does qml.gradients.quantum_fisher take its exact route: the other needs a spare wire, and
    # is wrong for controlled rotations. So this is one, but with nothing of that device's own simulation.
    compute_derivatives, compute_jvp, compute_vjp = Device.compute_derivatives, Device.compute_jvp, Device.compute_vjp
    execute_and_compute_derivatives = Device.execute_and_compute_derivatives
    execute_and_compute_jvp, execute_and_compute_vjp = Device.execute_and_compute_jvp, Device.execute_and_compute_vjp
    supports_jvp, eval_jaxpr, jaxpr_jvp = Device.supports_jvp, Device.eval_jaxpr, Device.jaxpr_jvp
    _applied_modifiers: list[object] = []  # noqa: RUF012 (the decorators above would add to DefaultQubit's list)

    def __init__(
        self,
        wires: Any = None,
        *,
        c_dtype: Any = None,
        torch_device: Any = None,
        seed: Any = "global",
        shots: Any = None,
        validate: bool = True,
    ) -> None:
        Device.__init__(self, wires=wires, shots=shots)
        self.c_dtype = None if c_dtype is None else as_complex_dtype(c_dtype)
        self.torch_device = None if torch_device is None else as_device(torch_device)
        self.validate = validate
        self._traced_key = seed if qml.math.is_abstract(seed) else None  # of a device made under jax.jit or jax.vmap
        self._rng = _generator(seed if self._traced_key is None else 0)
        self._debugger: Any = None  # set by qml.snapshots
        if torch_device is None and default_device().type == "cpu":
            _warn_of_no_gpu()

    def supports_derivatives(
        self, execution_config: ExecutionConfig | None = None, circuit: QuantumScript | None = None
    ) -> bool:
        method = "best" if execution_config is None else execution_config.gradient_method
        return method in OWN_GRADIENTS and not (circuit is not None and circuit.shots)

    def supports_vjp(
        self, execution_config: ExecutionConfig | None = None, circuit: QuantumScript | None = None
    ) -> bool:
        return self.supports_derivatives(execution_config, circuit)

    def setup_execution_config(
        self, config: ExecutionConfig | None = None, circuit: QuantumScript | None = None
    ) -> ExecutionConfig:
        """Under "backprop" PennyLane adds no layer of its own: tensors arrive uncopied, and results leave untouched."""
        config = config or ExecutionConfig()
        if config.device_options and config.device_options != _SHIFTS["device_options"]:
            raise DeviceError(f"{NAME} takes its options in qml.device, got {list(config.device_options)} in a config.")
        if config.device_options or self.supports_derivatives(config, circuit):
            wanted = _BACKPROP
        elif config.gradient_method is qml.gradients.param_shift and self._shifts_by_itself(config, circuit):
            wanted = _SHIFTS
        else:
            wanted = {"convert_to_numpy": config.interface is not Interface.TORCH and self._traced_key is None}
            if config.interface is not Interface.NUMPY and config.gradient_method in MENDED:
                wanted["gradient_method"] = MENDED[config.gradient_method]
        return config if wanted.items() <= vars(config).items() else replace(config, **wanted)

    def _shifts_by_itself(self, config: ExecutionConfig, circuit: QuantumScript | None) -> bool:
        """Options, a tracker that counts circuits, and a user's own operations each need PennyLane's transform."""
        return (
            circuit is not None
            and config.interface in (Interface.TORCH, Interface.AUTOGRAD)
            and not (config.gradient_keyword_arguments or self.tracker.active or self._debugger)
            and bool(circuit.trainable_params)
            and all(type(measurement) in STATISTICS for measurement in circuit.measurements)
            and all(kind.__module__.startswith(("pennylane.", "qdp_plugins.")) for kind in set(map(type, circuit)))
        )

    def __getattr__(self, name: str) -> Any:
        if name == "qjit_capabilities":  # the first thing that Catalyst asks of a device
            raise DeviceError(f"{NAME} cannot run under qml.qjit. Use jax.jit, which compiles the same QNode.")
        return Device.__getattr__(self, name)

    def preprocess_transforms(self, execution_config: ExecutionConfig | None = None) -> qml.CompilePipeline:
        """`execute` checks and decomposes a tape in the one pass that it makes anyway, so a workflow needs none.

        Without a config, the caller is asking what the device takes, and gets a transform that only checks.
        """
        return qml.CompilePipeline([] if execution_config else [BoundTransform(_checked, (self._context(),))])

    def _context(self, fill_shots: bool = False) -> Context:
        wires = None if self.wires is None else self.wires.labels
        return Context(wires, Settings(self.c_dtype, self.torch_device, self.validate), self._rng, fill_shots)

    @uncompiled
    def execute(self, circuits: Sequence[QuantumScript], execution_config: ExecutionConfig | None = None) -> Any:
        config = execution_config or ExecutionConfig()
        if config.gradient_method == "backprop" and not config.device_options and any(tape.shots for tape in circuits):
            raise DeviceError(f"{NAME} cannot backpropagate through shots. Use diff_method='parameter-shift'.")
        is_traced = config.interface is Interface.JAX_JIT or self._traced_key is not None  # its shapes must be fixed
        context = self._context(fill_shots=is_traced or config.mcm_config.postselect_mode == "fill-shots")
        with AnnotatedQueue():  # keeps the operators that are made here out of any circuit being recorded
            tapes = [self._with_allocated_wires(tape) for tape in circuits]
            for tape in tapes if self._debugger is not None and self._debugger.active else ():
                self._take_snapshots(tape, context)
        is_shifted = [bool(config.device_options) and has_gradient(tape) for tape in tapes]
        others = iter(self._results([tape for tape, skip in zip(tapes, is_shifted) if not skip], context))
        results = [shifted_results(tape, context) if own else next(others) for tape, own in zip(tapes, is_shifted)]
        if config.interface is Interface.AUTOGRAD and (config.device_options or len(tapes) > 1):
            return tuple(results)  # plain arrays, as from lightning: a transform's arithmetic on PennyLane's is slow
        return _delivered(tuple(results), config)

    def _results(self, tapes: Sequence[QuantumScript], context: Context) -> list[Result]:
        if self._traced_key is not None and any(tape.shots for tape in tapes):
            from qdp_plugins.pennylane.keyed import simulate_with_key

            key = self._traced_key
            return [simulate_with_key(t, context, key) if t.shots else self._results([t], context)[0] for t in tapes]
        with AnnotatedQueue():
            jobs = [(sampled_job if tape.shots else exact_job)(tape, context) for tape in tapes]
        return run_jobs(jobs, context)

    def _with_allocated_wires(self, tape: QuantumScript) -> QuantumScript:
        if Allocate not in set(map(type, tape.operations)):
            return tape
        return device_resolve_dynamic_wires(tape, self.wires, allow_resets=bool(tape.shots))[0][0]

    def _take_snapshots(self, tape: QuantumScript, context: Context) -> None:
        context, snapshots = context._replace(wires=listed_wires(tape, context.wires)), self._debugger.snapshots
        for k, op in enumerate(tape.operations):
            if isinstance(op, qml.Snapshot):
                measurement, shots = op.hyperparameters["measurement"], op.hyperparameters["shots"]
                start = QuantumScript(tape.operations[:k], [measurement], tape.shots if shots == "workflow" else shots)
                (result,) = self._results([start], context)
                tag = len(snapshots) if op.tag is None else op.tag
                if tag in snapshots:
                    result = [*snapshots[tag], result] if isinstance(snapshots[tag], list) else [snapshots[tag], result]
                snapshots[tag] = result


_BACKPROP = {
    "gradient_method": "backprop",
    "use_device_gradient": True,
    "grad_on_execution": False,
    "use_device_jacobian_product": False,
}
_SHIFTS = _BACKPROP | {"device_options": {"parameter_shift": True}}  # the device attaches that gradient itself


@qml.transform
def _checked(tape: QuantumScript, context: Context) -> tuple[Sequence[QuantumScript], Callable[[Any], Any]]:
    (sampled_job if tape.shots else exact_job)(tape, context)
    return (tape,), itemgetter(0)


def _delivered(result: Any, config: ExecutionConfig) -> Any:
    """Results in the form that the rest of PennyLane's workflow expects."""
    if isinstance(result, tuple):
        return tuple([_delivered(part, config) for part in result])
    is_backprop = config.gradient_method == "backprop"
    if isinstance(result, torch.Tensor):
        return result if is_backprop else result.clone()  # a view that leaves PennyLane's Function cannot be changed
    if not isinstance(result, np.ndarray | np.generic) or config.interface is Interface.NUMPY:
        return result
    if is_backprop:
        return qml.math.asarray(result, like=config.interface.get_like())
    is_promised_double = config.interface is Interface.JAX_JIT and result.dtype.kind in "fc"  # by PennyLane's callback
    return result.astype(np.result_type(result, np.float64)) if is_promised_double else result


def _generator(seed: Any) -> np.random.Generator:
    if isinstance(seed, str) and seed == "global":
        seed = np.random.randint(1 << 31)
    elif framework_of(seed) == "jax":
        from jax.random import key_data

        seed = np.asarray(key_data(seed))
    return np.random.default_rng(seed)


@cache
def _warn_of_no_gpu() -> None:
    message = f"{NAME} found no GPU, so it runs on the CPU. Pass torch_device='cpu' to silence this warning."
    warnings.warn(message, stacklevel=4)
