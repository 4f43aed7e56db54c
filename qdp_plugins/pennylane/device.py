"""The `qdp.gpu` device: its options, and how it takes part in PennyLane's workflow."""

import warnings
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.devices import DefaultQubit, Device, ExecutionConfig
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.exceptions import DeviceError
from pennylane.math import Interface
from pennylane.tape import QuantumScript
from pennylane.transforms.core import BoundTransform

from qdp_plugins.pennylane.interfaces import framework_of
from qdp_plugins.pennylane.preprocessing import NAME, prepare
from qdp_plugins.pennylane.simulation import Settings, simulate
from qdp_plugins.pennylane.wires import wire_order
from qdp_plugins.runtime.target import as_complex_dtype, as_device, default_device

OWN_GRADIENTS = ("best", "backprop", "adjoint", "device")  # all served by the fused adjoint pass


@simulator_tracking
@single_tape_support
class QdpDevice(Device):
    """A state-vector simulator that runs whole batches in fused kernels.

    Args:
        wires: their number or their labels. By default, those that each circuit uses.
        c_dtype: complex64 or complex128. By default the precision follows the circuit's tensors.
        torch_device: where to compute. By default the GPU that the tensors are on, else any GPU, else the CPU.
        seed: for shots. "global" draws one from NumPy's global generator.
        shots: deprecated by PennyLane in favour of `qml.set_shots`.
        validate: False skips the read-back that finds bad rows. Their results then hold NaN.
    """

    name = NAME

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
        super().__init__(wires=wires, shots=shots)
        self.c_dtype = None if c_dtype is None else as_complex_dtype(c_dtype)
        self.torch_device = None if torch_device is None else as_device(torch_device)
        self.validate = validate
        self._traced_key = seed if qml.math.is_abstract(seed) else None  # of a device made under jax.jit or jax.vmap
        self._rng = _generator(seed if self._traced_key is None else 0)
        self._debugger: Any = None  # set by qml.snapshots
        if torch_device is None and default_device().type == "cpu":
            _warn_of_no_gpu()

    def supports_derivatives(self, execution_config: Any = None, circuit: QuantumScript | None = None) -> bool:
        method = "best" if execution_config is None else execution_config.gradient_method
        return method in OWN_GRADIENTS and not (circuit is not None and circuit.shots)

    def supports_vjp(self, execution_config: Any = None, circuit: QuantumScript | None = None) -> bool:
        return self.supports_derivatives(execution_config, circuit)

    def setup_execution_config(self, config: Any = None, circuit: QuantumScript | None = None) -> ExecutionConfig:
        """Under "backprop" PennyLane adds no layer of its own: tensors arrive uncopied, and results leave untouched."""
        config = config or ExecutionConfig()
        if config.device_options:
            raise DeviceError(f"{NAME} takes its options in qml.device, got {list(config.device_options)} in a config.")
        if self.supports_derivatives(config, circuit):
            wanted = _BACKPROP
        else:
            wanted = {"convert_to_numpy": config.interface is not Interface.TORCH and self._traced_key is None}
        return config if wanted.items() <= vars(config).items() else replace(config, **wanted)

    def preprocess_transforms(self, execution_config: Any = None) -> qml.CompilePipeline:
        fill_shots = self._fills_shots(execution_config or ExecutionConfig())
        return qml.CompilePipeline([BoundTransform(prepare, (self.wires, fill_shots))])

    def execute(self, circuits: Any, execution_config: Any = None) -> Any:
        config = execution_config or ExecutionConfig()
        settings = Settings(
            None if self.wires is None else self.wires.labels,
            self.c_dtype,
            self.torch_device,
            self.validate,
            self._rng,
            config.interface if config.gradient_method == "backprop" else Interface.NUMPY,
            self._fills_shots(config),
        )
        results = []
        for tape in circuits:
            if tape.shots and config.gradient_method == "backprop":
                raise DeviceError(f"{NAME} cannot backpropagate through shots. Use diff_method='parameter-shift'.")
            if self._debugger is not None and self._debugger.active:
                self._take_snapshots(tape, settings)
            if tape.shots and self._traced_key is not None:
                from qdp_plugins.pennylane.keyed import simulate_with_key

                results.append(simulate_with_key(tape, settings, self._traced_key))
            else:
                results.append(simulate(tape, settings))
        if config.interface is Interface.JAX_JIT and config.gradient_method != "backprop":
            results = _widened(results)  # PennyLane's callback promises JAX double precision
        return tuple(results)

    def _fills_shots(self, config: ExecutionConfig) -> bool:
        """JAX's traces need results of a fixed shape."""
        is_traced = config.interface is Interface.JAX_JIT or self._traced_key is not None
        return is_traced or config.mcm_config.postselect_mode == "fill-shots"

    def _take_snapshots(self, tape: QuantumScript, settings: Settings) -> None:
        _, everything = wire_order(tape.op_wires.labels, (), settings.wires)
        snapshots = self._debugger.snapshots
        for k, op in enumerate(tape.operations):
            if isinstance(op, qml.Snapshot):
                measurement, shots = op.hyperparameters["measurement"], op.hyperparameters["shots"]
                start = QuantumScript(tape.operations[:k], [measurement], tape.shots if shots == "workflow" else shots)
                result = simulate(start, settings._replace(wires=everything))
                tag = len(snapshots) if op.tag is None else op.tag
                if tag in snapshots:
                    result = [*snapshots[tag], result] if isinstance(snapshots[tag], list) else [snapshots[tag], result]
                snapshots[tag] = result


# PennyLane asks this in one place, qml.gradients.quantum_fisher. Its route for other devices needs a spare wire, and is
# wrong for controlled rotations.
DefaultQubit.register(QdpDevice)

_BACKPROP = {
    "gradient_method": "backprop",
    "use_device_gradient": True,
    "grad_on_execution": False,
    "use_device_jacobian_product": False,
}


def _widened(results: Any) -> Any:
    if isinstance(results, list | tuple):
        return tuple(map(_widened, results))
    is_float = isinstance(results, np.ndarray | np.generic) and results.dtype.kind in "fc"
    return results.astype(np.result_type(results, np.float64)) if is_float else results


def _generator(seed: Any) -> np.random.Generator:
    if isinstance(seed, str) and seed == "global":
        seed = np.random.randint(1 << 31)
    elif framework_of(seed) is Interface.JAX:
        from jax.random import key_data

        seed = np.asarray(key_data(seed))
    return np.random.default_rng(seed)


@cache
def _warn_of_no_gpu() -> None:
    message = f"{NAME} found no GPU, so it runs on the CPU. Pass torch_device='cpu' to silence this warning."
    warnings.warn(message, stacklevel=4)
