"""Operators' matrices, in the framework of their numbers and differentiable at every value.

PennyLane's own go through eigenvectors, which have no derivative where eigenvalues meet, or through `pauli_rep`, whose
coefficients go stale when an optimiser updates them.
"""

from functools import reduce

import numpy as np
import pennylane as qml
import scipy.linalg
import torch
from pennylane import math
from pennylane.exceptions import DeviceError
from pennylane.operation import Operator
from pennylane.ops import Adjoint, Controlled, Exp, Pow, Prod, SProd, Sum
from pennylane.ops.qubit.special_unitary import pauli_basis_matrices

from qdp_plugins.bridges.frameworks import Array, framework_of
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.target import CPU
from qdp_plugins.runtime.transforms import is_traced

WORKING_COPIES = 6  # of a matrix, while its exponential or root is computed


def is_followed(*values: Array) -> bool:
    """Whether a framework may ask for a derivative by one of these. JAX does not say so in advance."""
    return any(is_traced(value) if torch.is_tensor(value) else math.requires_grad(value) for value in values)


def is_differentiated(*values: Array) -> bool:
    """As `is_followed`, without PennyLane's arrays that only carry the flag `requires_grad`."""
    return is_followed(*[value for value in values if framework_of(value) != "numpy"])


def is_stock(op: Operator, kind: type) -> bool:
    """A user's subclass may mean something else."""
    return isinstance(op, kind) and op.__module__.startswith("pennylane.")


def matrix_of(op: Operator) -> Array:
    """[2^k, 2^k] for the operator's k wires, or a batch of those."""
    if not isinstance(op, qml.QubitUnitary | qml.Hermitian):
        require_room(op)
    return on_qubits(op, _matrix(op))


def require_room(op: Operator) -> None:
    what = f"The matrix of {op.name} on {len(op.wires)} wires"
    memory.require(WORKING_COPIES * 16 << 2 * min(len(op.wires), 64), CPU, what, "Write it as smaller operations.")


def on_qubits(op: Operator, matrix: Array) -> Array:
    if matrix.shape[-1] != 1 << len(op.wires):
        raise DeviceError(f"Operator {op.name} is not supported with qdp.gpu: its wires are not qubits.")
    return matrix


def _matrix(op: Operator) -> Array:
    if is_stock(op, Sum) or is_stock(op, Prod):
        parts = alike(*(math.expand_matrix(_matrix(part), part.wires, op.wires) for part in op.operands))
        return sum(parts, 0 * identity(op, *parts)) if isinstance(op, Sum) else reduce(math.matmul, parts)
    if is_stock(op, SProd) or is_stock(op, Exp):
        factor, matrix = alike(op.coeff if isinstance(op, Exp) else op.scalar, _matrix(op.base))
        scaled = math.reshape(factor, (*factor.shape, 1, 1)) * matrix
        return _exponential(scaled) if isinstance(op, Exp) else scaled
    if is_stock(op, Pow):
        return _power(op, *alike(_matrix(op.base)))
    if is_stock(op, Adjoint):
        return dagger(_matrix(op.base))
    if is_stock(op, Controlled):
        chosen = np.diag(qml.BasisState(np.array(op.control_values, int), op.control_wires).state_vector().ravel())
        blocks = ((chosen, op.control_wires), (_matrix(op.base), op.base.wires))
        chosen, base = alike(*(math.expand_matrix(matrix, wires, op.wires) for matrix, wires in blocks))
        return identity(op, base) - chosen + chosen @ base
    if type(op) is qml.SpecialUnitary and len(op.wires) <= 5:
        angles, basis = alike(op.data[0], pauli_basis_matrices(len(op.wires)))
        return _exponential(1j * math.tensordot(angles, basis, 1))
    if type(op) is qml.BlockEncode and is_followed(*op.data):
        return _block_encoding(op, *alike(op.data[0]))
    if type(op) is qml.BasisRotation:
        return _basis_rotation(_as_complex_rotation(op.data[0]))
    if op.has_sparse_matrix and not op.has_matrix:
        return op.sparse_matrix().toarray()
    if not op.has_matrix:
        raise DeviceError(f"Operator {op.name} is not supported with qdp.gpu here: it has no matrix.")
    return op.matrix()


def alike(*values: Array) -> list[Array]:
    """As complex arrays of one framework, on one device."""
    like = next((value for value in values if math.get_interface(value) != "numpy"), np.empty(0))
    if torch.is_tensor(like):
        tensors = (value if torch.is_tensor(value) else torch.from_numpy(np.array(value)) for value in values)
        return [tensor.to(like.device, torch.complex128) for tensor in tensors]
    return [np.ones((), complex) * (value if hasattr(value, "shape") else np.array(value)) for value in values]


def identity(op: Operator, *like: Array) -> Array:
    return alike(np.eye(1 << len(op.wires)), *like[:1])[0]


def dagger(matrix: Array) -> Array:
    return math.conj(math.swapaxes(matrix, -1, -2))


def _exponential(matrix: Array) -> Array:
    if math.get_interface(matrix) != "autograd":
        return math.expm(matrix)
    # Autograd has no rule for it: a Taylor series of a small part, squared.
    halvings = max(0, np.frexp(np.abs(math.to_numpy(matrix)).sum(-1).max(initial=0))[1] + 1)
    result = one = np.eye(matrix.shape[-1])
    for order in range(15, 0, -1):
        result = one + math.matmul(matrix / (order * 2.0**halvings), result)
    return _repeated(result, 1 << int(halvings))


def _repeated(matrix: Array, count: int) -> Array:
    if count == 1:
        return matrix
    half = _repeated(math.matmul(matrix, matrix), count // 2)
    return math.matmul(half, matrix) if count % 2 else half


def _power(op: Pow, matrix: Array) -> Array:
    if count := whole_exponent(op):
        return _repeated(matrix if count > 0 else math.linalg.inv(matrix), abs(count))
    if count == 0:
        return identity(op, matrix)
    if is_followed(op.z, matrix):
        raise DeviceError(
            f"qdp.gpu cannot differentiate {op.name}: a fractional or trainable power needs a rotation about one axis "
            "as its base. Scale the base's angles or time instead."
        )
    principal = np.vectorize(scipy.linalg.fractional_matrix_power, [complex], signature="(n,n),()->(n,n)")
    return principal(*math.unwrap([matrix, op.z]))


def whole_exponent(op: Pow) -> int | None:
    is_whole = not is_followed(op.z) and math.ndim(op.z) == 0 and float(op.z).is_integer()
    return int(op.z) if is_whole else None


def _block_encoding(op: Operator, block: Array) -> Array:
    rows, columns, size = op.hyperparameters["subspace"]
    if torch.is_tensor(block) and is_followed(op.hyperparameters["norm"]):
        raise DeviceError("BlockEncode cuts a torch matrix off from its gradient. Detach it, or use qml.FABLE.")
    top = math.concatenate([block, _complement(dagger(block))], axis=1)
    whole = math.concatenate([top, math.concatenate([_complement(block), -dagger(block)], axis=1)], axis=0)
    corner, whole = alike(np.eye(size, rows + columns), whole)
    return identity(op, whole) - corner @ dagger(corner) + corner @ whole @ dagger(corner)


def _complement(block: Array) -> Array:
    """The root of 1 - A†A. Each Newton step from a constant root makes one more order of its derivatives exact."""
    one, block = alike(np.eye(block.shape[1]), block)
    square = one - dagger(block) @ block
    values, vectors = math.linalg.eigh(math.detach(square))
    roots = math.sqrt(math.where(values > 0, values, 0 * values))
    sums = roots[:, None] + roots
    root = (vectors * roots) @ dagger(vectors)
    for _ in range(4):
        error = dagger(vectors) @ (square - root @ root) @ vectors
        step = vectors @ (error / math.where(sums > 1e-7, sums, np.inf + sums)) @ dagger(vectors)
        root = root + step - math.detach(step)
    return root


def _as_complex_rotation(unitary: Array) -> Array:
    """PennyLane's circuit for a real matrix has other signs than its circuit for a complex one."""
    if not math.is_real_obj_or_close(unitary):
        return unitary
    signs = (-1.0) ** np.arange(len(unitary))
    flip = math.sign(math.linalg.det(math.real(math.detach(unitary))))  # of the first mode
    matrix, flip, signs, first = alike(unitary, flip, signs, np.eye(len(unitary))[0])
    signs = signs + (flip - 1) * first
    signed = signs[:, None] * matrix * signs
    if "complex" not in math.get_dtype_name(unitary) or not is_differentiated(unitary):
        return signed
    if not math.allclose(math.detach(signed), math.detach(matrix)):
        raise DeviceError(
            "BasisRotation jumps where a complex matrix becomes real, so it has no derivative there. Pass the matrix "
            "in a real type, or start from the identity or from complex values."
        )
    return unitary


def _basis_rotation(unitary: Array) -> Array:
    """Each basis state is a product of creation operators on the vacuum, and each of those is rotated."""
    count = unitary.shape[-1]
    factors = [[np.diag([1, -1])] * k + [np.eye(2, k=-1)] + [np.eye(2)] * (count - k - 1) for k in range(count)]
    unitary, columns, *creators = alike(unitary, np.eye(1 << count, 1), *(reduce(np.kron, row) for row in factors))
    for mode in reversed(range(count)):
        created = sum(unitary[mode, k] * (creator @ columns) for k, creator in enumerate(creators))
        columns = math.concatenate([columns, created], axis=1)
    return columns
