"""Refuses bad values. Good ones cost one small read-back, and only a failure looks for the row and the rule."""

import cmath
import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from qdp_plugins.bridges.frameworks import Array
from qdp_plugins.encodings import check_features
from qdp_plugins.encodings.rows import rules
from qdp_plugins.program import Input, Program
from qdp_plugins.runtime.arrays import as_floats, as_tensor, plain_rows
from qdp_plugins.simulation.channels import require_channel
from qdp_plugins.simulation.packing import Layout, Packed
from qdp_plugins.torch_modes import in_transform

NameRow = Callable[[int], object]


def check_values(layout: Layout, values: Sequence[Array], packed: Packed, name_row: NameRow) -> bool:
    """Raises a ValueError for the first bad row. Returns whether a result could be NaN all the same."""
    program, numbers = layout.program, packed.numbers
    if any(tensor.is_cuda for tensor in numbers.tensors) and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("A CUDA graph cannot capture the check for bad rows. Pass validate=False.")
    tensors = [tensor for tensor in (numbers.per_row, numbers.shared, packed.coefficients) if tensor is not None]
    witnesses = [torch.linalg.vector_norm(as_floats(_plain(tensor))) for tensor in tensors]  # finite if products are
    for k, operand in zip(layout.operands, numbers.operands):
        each = program.inputs[k]
        if each.kind == "kraus" or each.kind == "density":
            require_channel(each.kind, operand, f"'{each.names[0]}'" if each.names else "A channel")
        else:
            witnesses.append(_witness(each, operand))
    if len(witnesses) > 1 and not all(witness.is_cpu for witness in witnesses):
        witnesses = [sum(witnesses[1:], witnesses[0])]
    if all(math.isfinite(witness.item()) for witness in witnesses):
        return False
    explain(program, values, name_row)
    return True


def check_coefficients(program: Program, values: Sequence[Array], results: Sequence[Tensor], name_row: NameRow) -> None:
    """For results whose angles were good, in place of `check_values`."""
    if not all(cmath.isfinite(result.detach().sum().item()) for result in results):
        explain(program, values, name_row)
        check_results(results, name_row)


def check_results(results: Sequence[Tensor], name_row: NameRow) -> None:
    """For values that `check_values` passed."""
    for result in results:
        bad = plain_rows(result.reshape(len(result), math.prod(result.shape[1:]))).isnan().any(1)
        if bad.any():
            raise ValueError(
                f"Row {name_row(int(bad.byte().argmax()))} has no result: an angle computed from its values is not "
                "finite, or an observable is not Hermitian. Rescale the features, or check the observables."
            )


def explain(program: Program, values: Sequence[Array], name_row: NameRow) -> None:
    """Raises a ValueError that names the first bad row, if any value is bad."""
    faults = [fault for each, value in zip(program.inputs, values) for fault in _faults(each, as_tensor(value))]
    if faults:
        row, message = min(faults, key=lambda fault: fault[0])
        raise ValueError(message.replace("row 0", f"row {name_row(row)}", 1))


def _plain(tensor: Tensor) -> Tensor:
    return (torch.func.debug_unwrap(tensor) if in_transform() else tensor).detach()


def _witness(each: Input, operand: Tensor) -> Tensor:
    """A real number that is finite only if the operand is good."""
    if each.kind == "indices":
        indices, size = _plain(operand).double(), 2.0 ** (each.encoding.num_qubits if each.encoding else 63)
        return ((indices >= 0) & (indices < size) & (indices % 1 == 0)).double().log().sum()
    if each.kind == "amplitudes":
        sums = _plain(as_floats(operand).sum(-1))
        return (sums / sums).real.sum()
    return _plain(operand).sum().abs()


def _faults(each: Input, tensor: Tensor) -> Iterator[tuple[int, str]]:
    """The first bad row and what to say of it. The message calls it row 0."""
    is_batch = tensor.ndim > each.rank
    width = math.prod(tensor.shape[is_batch:])
    rows = (
        plain_rows(tensor.reshape(len(tensor) if is_batch else 1, width)) if tensor.numel() else tensor.new_ones(1, 1)
    )
    bad = ~rows.isfinite()
    if each.encoding is not None:
        if (row := _first_refused(rows, each)) is not None:
            try:
                check_features(rows[row : row + 1], each.encoding)
            except ValueError as error:
                yield row, str(error)
    elif each.kind == "amplitudes":
        if (refused := bad.any(1) | (rows == 0).all(1)).any():
            rule = "Amplitudes must be finite and not all zero, but row 0 is zero, or holds NaN or infinity."
            yield int(refused.byte().argmax()), f"{rule} Drop the row, or add a constant feature."
    elif bad.any():
        row, column = divmod(int(bad.flatten().byte().argmax()), width)
        if each.names:
            owner, place = "row 0", f" for '{each.names[0 if each.is_operand else column]}'"
        elif is_batch:
            owner, place = "row 0", f" in column {column}" if width > 1 else ""
        else:
            owner, place = "an observable" if each.is_observed else "a gate's parameter", ""
        remedy = "Fill or drop such values, or lower the learning rate."
        yield row, f"Features and weights must be finite, but {owner} has {rows[row, column].item()}{place}. {remedy}"


def _first_refused(rows: Tensor, each: Input) -> int | None:
    numbers = rows if rows.is_floating_point() or rows.is_complex() else rows.long()
    refused = torch.stack([rule.bad.any(1) for rule in rules(numbers, each.encoding)]).any(0)
    return int(refused.byte().argmax()) if refused.any() else None
