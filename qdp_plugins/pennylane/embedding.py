"""Any encoding as a template. `qdp.gpu` runs it whole, and other devices run the same layers as gates."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pennylane as qml
import torch
from pennylane.operation import Operation, Operator
from pennylane.wires import Wires

from qdp_plugins.encodings import check_features, find_encoding, takes_amplitudes, takes_indices
from qdp_plugins.encodings.options import frozen, thawed
from qdp_plugins.layers import Angle, Layer
from qdp_plugins.layers.gates import flip_by
from qdp_plugins.program.emitter import emit
from qdp_plugins.runtime.arrays import as_tensor
from qdp_plugins.stored import admit_old_names
from qdp_plugins.torch_modes import uncompiled

GATES = {"h": qml.H, "x": qml.X, "cx": qml.CNOT, "rx": qml.RX, "ry": qml.RY, "rz": qml.RZ, "multi_rz": qml.MultiRZ}


class QdpEmbedding(Operation):
    """Encodes features on the wires: feature k on wire k, and an index with the first wire as its highest bit.

    Args:
        features: one row, or [rows, features], in any of PennyLane's interfaces. For "basis": one index, a
            one-dimensional batch of indices, or [rows, wires] bits.
        wires: the wires to encode on.
        encoding: a name from docs/encodings.md.
        bits: for "basis", read one-dimensional features as a single row of bits.
        **options: the encoding's own.
    """

    grad_method = None  # gradient transforms work on the decomposition
    num_params = 1

    @uncompiled
    def __new__(cls, features: Any = None, wires: Any = None, encoding: Any = None, **options: Any) -> "QdpEmbedding":
        if features is None:  # pickle is about to read a state
            admit_old_names()
        return super().__new__(QdpAmplitudes if cls is QdpEmbedding and takes_amplitudes(encoding) else cls)

    @uncompiled
    def __init__(self, features: Any, wires: Any, encoding: str, *, bits: bool = False, **options: Any) -> None:
        if not isinstance(encoding, str):
            raise ValueError(
                f"QdpEmbedding takes an encoding's name, got a {type(encoding).__name__}. Call a PennyLane function "
                "in the circuit itself, and convert a Qiskit circuit with qml.from_qiskit."
            )
        if bits and not takes_indices(encoding):
            raise ValueError(f"'{encoding}' has no option 'bits'. Only 'basis' takes it.")
        features, wires = _as_array(features), Wires(wires)
        is_index = takes_indices(encoding) and features.ndim < 2 and not bits
        if features.ndim == 0 and not is_index:
            features = qml.math.reshape(features, (1,))
        if features.ndim > 2:
            raise ValueError(
                f"Features must be one row or [rows, features], got shape {list(features.shape)}. "
                "Flatten each sample first, as in x.reshape(len(x), -1)."
            )
        self.encoding = find_encoding(encoding, 1 if is_index else features.shape[-1], len(wires), "big", options)
        self._rank = 0 if is_index else 1
        self._hyperparameters = {"encoding": encoding, **{key: frozen(value) for key, value in options.items()}}
        if self.encoding.takes_indices:
            self._hyperparameters["bits"] = not is_index  # so that one row of a batch of bits stays a row of bits
        Operation.__init__(self, features, wires=wires)
        self._name = "QdpEmbedding"

    def __getstate__(self) -> dict[str, Any]:
        plain = {key: thawed(value) for key, value in self._hyperparameters.items()}
        return vars(self) | {"encoding": None, "_hyperparameters": plain}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._hyperparameters = {key: frozen(value) for key, value in self._hyperparameters.items()}
        options = {key: value for key, value in self._hyperparameters.items() if key != "bits"}
        width = self.data[0].shape[-1] if self._rank else 1
        self.encoding = find_encoding(options.pop("encoding"), width, len(self.wires), "big", options)

    @property
    def ndim_params(self) -> tuple[int]:
        return (self._rank,)

    @property
    def hash(self) -> int:
        """PennyLane's own leaves out the options' names."""
        return hash((super().hash, tuple(self.hyperparameters)))

    def label(self, decimals: Any = None, base_label: str | None = None, cache: Any = None) -> str:
        return Operator.label(self, decimals, base_label or self.encoding.name, cache)

    _flatten = Operation._flatten

    @classmethod
    def _unflatten(cls, data: Sequence[Any], metadata: tuple[Any, Any]) -> "QdpEmbedding":
        return QdpEmbedding(data[0], metadata[0], **dict(metadata[1]))

    def decomposition(self) -> list[Operator]:
        features, count = self._checked_features(), len(self.wires)
        if self.encoding.takes_indices:
            layers = [layer for k in range(count) for layer in flip_by(k, Angle.at(k))]
            return list(_as_gates(layers, _bits(features, self._rank, count), self.wires))
        features = _as_floats(features)
        if self.encoding.derived and isinstance(features, np.ndarray | torch.Tensor) and not _is_autograd(features):
            values = self.encoding.data(as_tensor(features).reshape(-1, self.encoding.width))
            row = _columns(qml.math.convert_like(values if features.ndim == 2 else values[0], features))
        else:
            row = self.encoding.row_values(_columns(features))
        return list(_as_gates(self.encoding.layers, row, self.wires))

    def _checked_features(self) -> Any:
        features = self.data[0]
        if not qml.math.is_abstract(features):
            values = features if isinstance(features, torch.Tensor) else qml.math.unwrap([features])[0]
            rows = as_tensor(values).reshape(-1, self.encoding.width)
            self.encoding.data(rows[:0])  # refuses complex angles
            check_features(rows, self.encoding)
        return features


class QdpAmplitudes(QdpEmbedding, qml.StatePrep):
    """QdpEmbedding's "amplitude". Other simulators load a StatePrep directly; its gates have no gradient at zeros."""

    is_sparse = False

    @property
    def parameters(self) -> list[Any]:
        """The padded unit rows, which is what devices expect of a StatePrep."""
        features = _as_floats(self._checked_features())
        features = features / qml.math.detach(qml.math.sum(qml.math.abs(features), axis=-1))[..., None]  # no overflow
        squares = qml.math.real(features * qml.math.conj(features))
        unit = features / qml.math.sqrt(qml.math.sum(squares, axis=-1))[..., None]
        size = 1 << len(self.wires)
        zeros = qml.math.zeros_like(qml.math.detach(unit))
        return [qml.math.concatenate([unit, *[zeros] * (size // unit.shape[-1])], axis=-1)[..., :size]]

    def decomposition(self) -> list[Operator]:
        return [qml.StatePrep(self.parameters[0], self.wires)]


def _as_array(features: Any) -> Any:
    """Tensors and traced arrays stay as they are, since PennyLane differentiates through them."""
    if isinstance(features, list | tuple) and qml.math.get_deep_interface(features) in ("autograd", "jax"):
        return qml.math.stack([_as_array(part) for part in features])
    if isinstance(features, torch.Tensor) or qml.math.get_interface(features) in ("autograd", "jax"):
        return features
    tensor = as_tensor(features)
    is_torch = isinstance(features, list | tuple) and qml.math.get_deep_interface(features) == "torch"
    return tensor if is_torch or tensor.requires_grad else tensor.cpu().numpy()


def _is_autograd(features: Any) -> bool:
    return qml.math.get_interface(features) == "autograd"


def _as_floats(features: Any) -> Any:
    is_whole = qml.math.get_dtype_name(features).startswith(("int", "uint", "bool"))
    return qml.math.cast(features, "float64") if is_whole else features


def _columns(features: Any) -> list[Any]:
    return [features[..., k] for k in range(features.shape[-1])]


def _bits(features: Any, rank: int, count: int) -> list[Any]:
    """Bad values, which under jax.jit nobody has checked yet, give NaN."""
    features = qml.math.detach(features)
    if rank and features.shape[-1] == count:
        return _columns(_spoilt(features, (features != 0) & (features != 1)))
    given = features[..., 0] if rank else features
    indices = qml.math.cast(given, "int64")
    is_bad = (indices != given) | (indices >> count != 0)
    return [_spoilt(indices >> shift & 1, is_bad) for shift in reversed(range(count))]


def _spoilt(bits: Any, is_bad: Any) -> Any:
    return qml.math.where(is_bad, np.nan, _as_floats(bits))


def _as_gates(layers: Iterable[Layer], row: Sequence[Any], wires: Wires) -> Iterator[Operator]:
    for name, qubits, angle in emit(layers, row):
        if angle is None:
            yield GATES[name](wires.subset(qubits))
        elif name == "global_phase" and isinstance(angle, np.ndarray) and angle.ndim:
            # The same phase, since default.qubit cannot apply a NumPy batch of GlobalPhase to a torch state.
            yield from (qml.RZ(-2 * angle, wires[0]), qml.PhaseShift(2 * angle, wires[0]))
        elif name == "global_phase":
            yield qml.GlobalPhase(-angle, wires[0])
        else:
            yield GATES[name](angle, wires.subset(qubits))
