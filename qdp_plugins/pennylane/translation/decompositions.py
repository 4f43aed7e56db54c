"""What becomes of an operation that has no rule: simpler operations, or its matrix.

No trainable number may pass through angles that are computed from a matrix, or through a step that drops a gate at
some value: neither has the right derivative at special values, such as a start from zero. PennyLane decomposes
controls, powers, exponentials and a few templates that way, so those have their own route here.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pennylane as qml
from pennylane import math
from pennylane.exceptions import DeviceError
from pennylane.operation import Operator
from pennylane.ops import Adjoint, Controlled, Evolution, Exp, Pow, Prod
from pennylane.pauli import PauliWord

from qdp_plugins.bridges.frameworks import Array
from qdp_plugins.pennylane.translation.matrices import is_differentiated, is_followed, is_stock, whole_exponent
from qdp_plugins.pennylane.translation.paulis import commute, pauli_terms
from qdp_plugins.pennylane.translation.preparation import preparation

MOST_DENSE_WIRES = 6  # for a gate that could also be decomposed
MOST_COPIES = 4  # a higher power of a narrow gate is one matrix
MADE_OF_GATES = (Prod, qml.OrbitalRotation, qml.ECR, qml.QSVT, qml.IQP)
PREPARATIONS = (qml.MottonenStatePreparation, qml.MultiplexerStatePreparation)
# Gates exp(i angle G), where G has the eigenvalues 0 and ±2π / period.
PERIODS = {
    **dict.fromkeys([qml.RX, qml.RY, qml.RZ, qml.MultiRZ, qml.PauliRot], 4 * np.pi),
    **dict.fromkeys([qml.IsingXX, qml.IsingYY, qml.IsingZZ, qml.IsingXY], 4 * np.pi),
    **dict.fromkeys([qml.SingleExcitation, qml.DoubleExcitation], 4 * np.pi),
    **dict.fromkeys([qml.PhaseShift, qml.U1, qml.GlobalPhase, qml.FermionicSWAP], 2 * np.pi),
    **dict.fromkeys([qml.CPhaseShift00, qml.CPhaseShift01, qml.CPhaseShift10], 2 * np.pi),
}


def parts_of(op: Operator) -> Iterable[Operator] | None:
    """None for an operation that runs as its matrix."""
    kind = type(op)
    if isinstance(op, qml.QubitUnitary) or kind is qml.SpecialUnitary:
        return None
    if kind in PREPARATIONS:
        return preparation(op.data[0], op.wires)
    if is_stock(op, Pow):
        return _power(op)
    if is_stock(op, Exp):
        return _exponential(op)
    if kind is qml.ApproxTimeEvolution:
        return _trotter_steps(op)
    if kind is qml.FABLE and not op.hyperparameters["tol"]:
        return _fable(op)
    if kind is qml.BasisRotation:
        return None if is_followed(*op.data) or len(op.wires) <= MOST_DENSE_WIRES else _basis_rotation(op)
    if is_differentiated(*op.data) and (reason := _why_no_derivative(op)):
        raise DeviceError(f"qdp.gpu cannot differentiate {op.name}: {reason}")
    has_matrix = op.has_matrix or op.has_sparse_matrix
    if op.has_matrix and 0 < len(op.wires) <= MOST_DENSE_WIRES and not isinstance(op, MADE_OF_GATES):
        return None
    if op.has_decomposition:
        return op.decomposition()
    if not (has_matrix and op.wires):
        raise DeviceError(f"Operator {op} not supported with qdp.gpu and does not provide a decomposition.")
    return None


def _why_no_derivative(op: Operator) -> str | None:
    is_known = not any(map(math.is_abstract, op.data))  # under jax.jit, a missing derivative comes out as NaN
    if type(op) is qml.QROMStatePreparation:
        return "it rounds its angles to bits. Use qml.StatePrep."
    if type(op) is qml.MPSPrep and math.get_interface(*op.data) != "jax":
        return "PennyLane builds its gates differentiably only in JAX. Contract the tensors and use qml.StatePrep."
    if type(op) is qml.MPSPrep and op.hyperparameters["right_canonicalize"] and is_known:
        return "right_canonicalize skips its work on canonical tensors. Contract the tensors and use qml.StatePrep."
    if type(op) is qml.PrepSelPrep and is_known and any(is_differentiated(c) and c == 0 for c in op.coeffs):
        return "it takes the root of a coefficient that is 0. Start that coefficient from another value."
    return None


def _power(op: Pow) -> Iterable[Operator] | None:
    base, count = op.base, whole_exponent(op)
    if is_stock(base, Controlled):
        return [Controlled(Pow(base.base, op.z), base.control_wires, base.control_values)]
    if rotation := _as_rotation(base):
        angle, period = rotation.data[0], PERIODS[type(rotation)]
        if count is None:  # the principal root, which is what the matrix gives
            angle = angle - period * math.round(math.detach(angle) / period)
        return [_with_angle(rotation, angle * op.z)]
    if count is None:
        if type(base) is qml.DiagonalQubitUnitary:
            return [qml.DiagonalQubitUnitary(math.exp(op.z * math.log(base.data[0] + 0j)), base.wires)]
        is_wide = len(op.wires) > MOST_DENSE_WIRES or not (base.has_matrix or base.has_sparse_matrix)
        return op.decomposition() if is_wide and not isinstance(base, Exp) and op.has_decomposition else None
    if is_stock(base, Exp):
        return [
            Evolution(base.base, count * base.param) if type(base) is Evolution else Exp(base.base, count * base.coeff)
        ]
    is_narrow = base.has_matrix and 0 < len(op.wires) <= MOST_DENSE_WIRES
    if isinstance(base, qml.QubitUnitary) or (is_narrow and not 0 <= count <= MOST_COPIES):
        return None
    return [base if count > 0 else Adjoint(base)] * abs(count)


def _as_rotation(op: Operator) -> Operator | None:
    """The operation as one of the gates in PERIODS, if it is one."""
    if type(op) in PERIODS:
        return op
    if is_stock(op, Adjoint) and (base := _as_rotation(op.base)):
        return _with_angle(base, -base.data[0])
    parts = list(parts_of(op) or ()) if is_stock(op, Pow) or is_stock(op, Exp) else []
    return _as_rotation(parts[0]) if len(parts) == 1 else None


def _with_angle(op: Operator, angle: Array) -> Operator:
    return qml.ops.functions.bind_new_parameters(op, [angle])


def _exponential(op: Exp) -> Iterable[Operator] | None:
    """Rotations, where the exponent is an imaginary multiple of Pauli words that commute."""
    terms = pauli_terms(op.base)
    if terms is None or not commute([term.word for term in terms]):
        return None
    time = op.param if type(op) is Evolution else 1j * op.coeff
    angles = [2 * time * term.coefficient for term in terms]
    unsure = [angle for angle in angles if "complex" in math.get_dtype_name(math.asarray(angle))]
    if is_followed(*unsure) and len(op.wires) <= MOST_DENSE_WIRES:
        return None
    if any(not math.is_abstract(angle) and math.any(math.imag(angle) != 0) for angle in unsure):
        return None
    return [_rotation(_real(angle), term.word) for angle, term in zip(angles, terms)]


def _real(angle: Array) -> Array:
    """A traced angle that turns out not to be real becomes NaN, which is refused."""
    if "complex" not in math.get_dtype_name(math.asarray(angle)):
        return angle
    return math.where(math.imag(angle) == 0, math.real(angle), np.nan) if math.is_abstract(angle) else math.real(angle)


def _rotation(angle: Array, word: PauliWord) -> Operator:
    return qml.PauliRot(angle, "".join(word.values()), list(word)) if word else qml.GlobalPhase(angle / 2)


def _trotter_steps(op: qml.ApproxTimeEvolution) -> list[Operator]:
    """As in PennyLane, equal words are joined and the identity is left out."""
    steps = op.hyperparameters["n"]
    angles: dict[PauliWord, Array] = {}
    for coefficient, word in pauli_terms(op.hyperparameters["hamiltonian"]) or ():
        angles[word] = angles.get(word, 0) + coefficient
    time = op.data[-1] * (2 / steps)
    return [_rotation(time * coefficient, word) for word, coefficient in angles.items() if word] * steps


def _basis_rotation(op: qml.BasisRotation) -> list[Operator]:
    """PennyLane's circuit loses phases if a real matrix has a complex type."""
    (matrix,) = op.data
    return op.compute_decomposition(math.real(matrix) if math.is_real_obj_or_close(matrix) else matrix, op.wires)


def _fable(op: qml.FABLE) -> Iterator[Operator]:
    spare, *rest = op.wires
    rows, columns = rest[: len(rest) // 2], rest[len(rest) // 2 :]
    yield from map(qml.H, rows)
    yield qml.SelectPauliRot(2 * math.arccos(math.reshape(op.data[0], (-1,))), rest, spare, "Y")
    yield from (qml.SWAP(pair) for pair in zip(rows, columns))
    yield from map(qml.H, rows)
