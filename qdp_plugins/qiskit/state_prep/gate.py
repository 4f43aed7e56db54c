"""Any encoding of one row as an ordinary Qiskit gate."""

import cmath
import hashlib
import os
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from qiskit.circuit import Gate, Instruction, ParameterExpression, ParameterVector, QuantumCircuit
from qiskit.circuit.parametertable import ParameterView
from qiskit.exceptions import QiskitError

from qdp_plugins.encodings import check_features, find_encoding, takes_indices
from qdp_plugins.encodings.options import frozen, thawed
from qdp_plugins.qiskit.state_prep import definitions
from qdp_plugins.qiskit.state_prep.names import can_spell, read_name, write_name
from qdp_plugins.runtime.arrays import as_tensor
from qdp_plugins.stored import Reopens


class QdpStatePrep(Reopens, Gate):
    """Takes |0...0> to the encoding of one row. Feature k goes to the gate's qubit k.

    Args:
        features: numbers, Parameters or expressions. For "basis", an index or a list of bits.
        encoding: a name from docs/encodings.md.
        num_qubits: by default, the fewest that fit the features.
        label: what drawings show.
        **options: the encoding's own.

    Raises:
        ValueError: for a bad value, width, name or option.
    """

    def __init__(
        self,
        features: Any,
        encoding: str = "amplitude",
        num_qubits: int | None = None,
        *,
        label: str | None = None,
        **options: Any,
    ) -> None:
        row = _as_row(features)
        if takes_indices(encoding) and num_qubits is None and len(row) == 1 and row.dtype == float:
            num_qubits = max(1, int(np.frexp(row[0])[1]))
        self.options = {key: frozen(value) for key, value in options.items()}
        if callable(entanglement := self.options.get("entanglement")):  # asked once, so that a saved gate is the same
            layouts: dict[int, Any] = {}
            self.options["entanglement"] = lambda rep: layouts.setdefault(rep, frozen(entanglement(rep)))
        self.encoding = find_encoding(encoding, len(row), num_qubits, "little", self.options)
        self.options = {key: value for key, value in self.options.items() if value is not None}
        if callable(entanglement):
            self.options["entanglement"] = {rep: thawed(layout) for rep, layout in layouts.items()}.__getitem__
        self.inverted = False
        self._amplitudes: Any = None
        super().__init__("qdp", self.encoding.num_qubits, row, label)

    @classmethod
    def from_gate(cls, gate: Instruction) -> "QdpStatePrep | None":
        """Our gate again, from the plain one that QPY loads. None if its name does not say enough."""
        meaning = read_name(gate.name)
        if meaning is None or not gate.params:
            return None
        restored = cls(gate.params, meaning.encoding, gate.num_qubits, label=gate.label, **meaning.options)
        return restored.inverse() if meaning.inverted else restored

    @property
    def features(self) -> Sequence[Any]:
        """The row as it stands now. Amplitudes given as numbers are one read-only array, and not in `params`."""
        return self._params if self._amplitudes is None else self._amplitudes

    @property
    def params(self) -> list[Any]:
        return self._params

    @params.setter
    def params(self, features: Any) -> None:
        if self._amplitudes is not None and isinstance(features, list) and not features:
            return  # Qiskit writes a gate's own params back to it
        row = _as_row(features)
        if len(row) != self.encoding.width:
            raise ValueError(f"This gate takes {self.encoding.width} features, got {len(row)}. Build a new gate.")
        self._check(row)
        in_bulk = self.encoding.takes_amplitudes and row.dtype != object and not self._params
        self._amplitudes = row if in_bulk else None
        self._params: list[Any] = [] if in_bulk else [self.validate_parameter(value) for value in row.tolist()]
        self._digest = self._unspelled()
        self._rename()

    def validate_parameter(self, parameter: Any) -> Any:
        """Binding calls this for each value, and never the setter of `params`."""
        if is_unbound(parameter):
            return parameter
        value = complex(parameter)
        value = value if value.imag else value.real
        if self.encoding.takes_indices or not cmath.isfinite(value) or isinstance(value, complex):
            self._check(np.array([value] + [1] * (self.encoding.width - 1 if self.encoding.takes_indices else 0)))
        return value

    def check(self) -> None:
        """Refuses what binding can leave behind one value at a time, such as a row of zeros."""
        if self._params:
            self._check(_as_row(self._params))

    def _check(self, row: np.ndarray) -> None:
        if row.dtype == object:  # an unbound feature is taken on trust
            row = _as_row([1 if is_unbound(value) else value for value in row])
        numbers = torch.from_numpy(row.copy())[None]
        if numbers.is_complex():
            self.encoding.data(numbers)
        check_features(numbers, self.encoding)

    def _unspelled(self) -> str | None:
        """qiskit-machine-learning takes gates of one name and equal params for equal, so names must tell them apart."""
        if self._amplitudes is not None:
            digest = hashlib.sha256(self._amplitudes)
            digest.update(b"j" * np.iscomplexobj(self._amplitudes))  # [1, 2] and [1 + 2j] have the same bytes
            return digest.hexdigest()[:16]
        if "data_map_func" in self.options:
            return uuid.uuid4().hex[:16]
        if all(can_spell(*option) for option in self.options.items()):
            return None
        return hashlib.sha256(repr(self.encoding.layers).encode()).hexdigest()[:16]

    def _rename(self) -> None:
        self.name = write_name(self.encoding.name, self.options, self._digest, self.inverted)
        self._cached: tuple[list[Any], QuantumCircuit] | None = None

    @property
    def definition(self) -> QuantumCircuit | None:
        """None while unbound amplitudes or an unbound index leave the gates open.

        Only a bound gate keeps its definition, beside the values it was built for: Qiskit changes `params` in place.
        """
        if self.is_parameterized():
            return self._build() if self.encoding.takes_bits or not self.encoding.loads_data else None
        if self._cached is None or self._cached[0] != self._params:
            self.check()
            self._cached = list(self._params), self._build()
        return self._cached[1]

    @definition.setter
    def definition(self, circuit: QuantumCircuit | None) -> None:
        if circuit is not None:
            raise AttributeError("A QdpStatePrep is defined by its features. Wrap another circuit with to_gate().")

    def _build(self) -> QuantumCircuit:
        circuit = definitions.define(self.encoding, self.features)
        if not self.inverted:
            return circuit
        # QPY saves an inverted StatePreparation, and then loads it the right way round. Inverting its parts gives
        # gates that are only named "multiplexer", which Aer takes for real ones and crashes on.
        return circuit.decompose(["state_preparation", "isometry*", "multiplexer*"], reps=3).inverse()

    def inverse(self, annotated: bool = False) -> Any:
        if annotated:
            return super().inverse(annotated=True)
        gate = self.copy()
        gate.inverted = not self.inverted
        gate._rename()
        return gate

    def control(
        self, num_ctrl_qubits: int = 1, label: str | None = None, ctrl_state: Any = None, annotated: bool | None = None
    ) -> Any:
        """Without a definition to control, the result can only be an annotated operation."""
        undefined = self.is_parameterized() and self.definition is None
        if undefined and annotated is False:  # given an annotated one here, `decompose` would recurse until it crashed
            raise QiskitError(f"'{self.name}' has no definition to control while it is unbound. Bind it first.")
        if annotated or undefined:
            return super().control(num_ctrl_qubits, label, ctrl_state, annotated=True)
        return Gate.control(self._exportable(), num_ctrl_qubits, label, ctrl_state, annotated=False)

    def _exportable(self) -> Gate:
        """OpenQASM 3's exporter takes a gate's params for its definition's own, in order. Ours may be any others."""
        if not self.is_parameterized() or (definition := self.definition) is None:
            return self
        definition.name = self.name
        return definition.to_gate()

    def _qasm_decomposition(self) -> Gate:
        """The exporters' hook. They would write complex amplitudes as angles, which no parser reads."""
        if self.is_parameterized() or not np.iscomplexobj(self.features):
            return self._exportable()
        definition = self._build().decompose("state_preparation")
        definition.name = self.name
        return definition.to_gate()

    def __copy__(self) -> "QdpStatePrep":
        gate = object.__new__(type(self))
        gate.__dict__.update(self.__dict__, _params=list(self._params))  # numbers and expressions never change
        return gate

    def __deepcopy__(self, memo: Any = None) -> "QdpStatePrep":
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        options = {key: thawed(value) for key, value in self.options.items()}
        kept = {key: value for key, value in vars(self).items() if key != "_cached"}
        return kept | {"encoding": self.encoding.name, "options": options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _cached=None)
        name = state["encoding"]
        name = name if isinstance(name, str) else vars(name)["name"]  # release 0.1.0 saved the whole encoding
        if self._amplitudes is not None:
            self._amplitudes = _as_row(self._amplitudes)
        self.options = {key: frozen(value) for key, value in self.options.items()}
        self.encoding = find_encoding(name, len(self.features), self.num_qubits, "little", self.options)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, QdpStatePrep):
            return False
        mine, theirs = ((g.encoding.name, g.inverted, g.encoding.layers, g.encoding.derived) for g in (self, other))
        same_gate = mine == theirs and self.num_qubits == other.num_qubits
        return same_gate and np.array_equal(self.features, other.features)

    def __repr__(self) -> str:
        return f"<QdpStatePrep {self.name!r} of {self.encoding.width} features on {self.num_qubits} qubits>"


def is_unbound(value: Any) -> bool:
    return isinstance(value, ParameterExpression) and value.num_parameters > 0


def _as_row(features: Any) -> np.ndarray:
    """A private, read-only copy: float64, complex128, or objects where some feature is unbound."""
    if isinstance(features, ParameterExpression):
        features = [features]
    if isinstance(features, tuple | ParameterVector | ParameterView) or str(getattr(features, "dtype", "")) == "object":
        features = list(features)
    if isinstance(features, list) and any(map(is_unbound, features)):
        _as_row([0 if is_unbound(value) else value for value in features])
        return np.fromiter(features, dtype=object)
    if isinstance(features, list):
        features = [value.numeric() if isinstance(value, ParameterExpression) else value for value in features]
    numbers = as_tensor(features).detach()
    if numbers.ndim > 1:
        raise ValueError(
            f"A gate encodes one row of features, got shape {list(numbers.shape)}. Flatten the sample; for a batch, "
            "give the gate Parameters and pass the rows to a primitive."
        )
    row = numbers.to("cpu", torch.complex128 if numbers.is_complex() else torch.float64).numpy(force=True).flatten()
    row.flags.writeable = False
    return row


def _drop_threads_in_workers() -> None:
    """The transpiler forks for a list of circuits, and torch would wait for ever on its parent's threads."""
    if os.environ.get("QISKIT_IN_PARALLEL") == "TRUE":
        torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_threads_in_workers)
