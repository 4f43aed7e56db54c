"""A call with JAX's arrays. It stays one node until JAX differentiates or compiles it, so vmap just adds rows.

Then XLA packs the values and reads the measurements, around the nodes of the pair. What it cannot do as exactly as
torch, or in one piece, is left to torch whole.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import ShapeDtypeStruct as Shape

from qdp_plugins.bridges.derivatives import Unstacking
from qdp_plugins.bridges.frameworks import Array, framework_of
from qdp_plugins.bridges.jax.checks import Check
from qdp_plugins.bridges.jax.library import stacked
from qdp_plugins.bridges.jax.primitive import Axes, Node, has_64_bits, jax_dtype
from qdp_plugins.program import Program
from qdp_plugins.program.measurements import Entropy, MutualInformation, Probabilities, State
from qdp_plugins.program.operations import Apply, Constant, Matrix, Operation
from qdp_plugins.runtime.memory import TooLargeError
from qdp_plugins.simulation import traced_packing
from qdp_plugins.simulation.call import Call, find_call
from qdp_plugins.simulation.density import DensityRoute
from qdp_plugins.simulation.followed import Followed
from qdp_plugins.simulation.outcomes import spread_probabilities
from qdp_plugins.simulation.preparation import made_static
from qdp_plugins.simulation.queried import QueriedRun

NARROW_INDEX_BITS = 30  # what JAX can index without its 64-bit mode


def simulate_traced(call: Call, values: Sequence[Array]) -> list[Array]:
    followed = Followed(call, values)
    return _Simulated(followed)(*followed.arrays(values))


class _Simulated(Node):
    def __init__(self, followed: Followed) -> None:
        self.followed, self.call = followed, followed.call
        rows, whole = () if self.call.batch is None else (self.call.batch,), self.call.target.dtype
        dtypes = {True: jax_dtype(whole), False: jax_dtype(whole.to_real())}
        shapes = [Shape((*rows, *each.shape), dtypes[each.is_complex]) for each in self.call.simulation.shapes]
        super().__init__(followed, shapes)

    def compiled(self, platform: str, *arrays: Array) -> Sequence[Array]:
        return self._opened(*arrays)

    def jvp(self, arrays: Sequence[Array], tangents: dict[int, Array]) -> tuple[Sequence[Array], Sequence[Any]]:
        def of_active(active: dict[int, Array]) -> list[Array]:
            return self._opened(*(active.get(k, array) for k, array in enumerate(arrays)))

        return jax.jvp(of_active, [{k: arrays[k] for k in tangents}], [tangents])

    def mapped(self, arrays: Sequence[Array], axes: Axes, size: int) -> tuple[Sequence[Array], Axes]:
        call, program = self.call, self.call.layout.program
        axis_of = {k: axes[number] for k, number in self.followed.places.items() if axes[number] is not None}
        if any(program.inputs[k].is_observed for k in axis_of) or _has_basis_with_inputs(program):
            return jax.vmap(self._opened, tuple(axes))(*arrays), [0] * len(self.shapes)  # those take no rows

        values, batched, done = self.followed.values(arrays), set(call.layout.batched), dict[object, Array]()
        keys = {k: (id(values[k]), axis_of.get(k), k in batched) for k in {*axis_of, *batched}}
        for k, key in keys.items():
            if key not in done:
                done[key] = _as_rows(values[k], axis_of.get(k), k in batched, size, call.rows)
        values = [done[keys[k]] if k in keys else value for k, value in enumerate(values)]
        folded = find_call(program, values, call.settings._replace(dtype=call.target.dtype))
        results = simulate_traced(folded, values)
        return [each.reshape(size, *shape.shape) for each, shape in zip(results, self.shapes)], [0] * len(results)

    def _opened(self, *arrays: Array) -> list[Array]:
        """The same results, from simpler nodes."""
        by_torch = Unstacking.of(self.followed, arrays)
        stacks, values = by_torch.stacks(arrays, stacked), self.followed.values(arrays)
        if _runs_in_xla(self.call) and traced_packing.can_pack(self.call.layout, values):
            with contextlib.suppress(TooLargeError):  # torch takes some of the rows at a time
                check = Check(by_torch, self.call.target)
                return self._in_xla(values, lambda is_suspect: check(is_suspect, *stacks)[0])
        return Node(by_torch, self.shapes)(*stacks)

    def _in_xla(self, values: Sequence[Array], checked: Callable[[Array], Array]) -> list[Array]:
        call, simulation = self.call, self.call.simulation
        packed = traced_packing.pack(call.layout, values, call.rows, checked if call.settings.validate else None)
        results: list[Array] = list(simulation.run(packed, call.target).results)
        for k, outcomes in simulation.outcomes.items():
            results[k] = spread_probabilities(results[k], outcomes, packed.numbers.operands, call.target)
        if call.settings.validate and simulation.readout.may_be_complex and not simulation.postselects:
            zero = checked(jnp.isnan(sum(jax.lax.stop_gradient(result).sum() for result in results)))
            results = [result + zero for result in results]
        return [result.reshape(shape.shape) for result, shape in zip(results, self.shapes)]


def _runs_in_xla(call: Call) -> bool:
    way, program = call.simulation.way, call.layout.program
    if isinstance(way, QueriedRun) and (way.postselects or set(map(type, way.routes.values())) != {DensityRoute}):
        return False
    if call.rows == 0 or not program.measurements:
        return False
    needs_64_bits = (
        call.target.dtype.itemsize > 8
        or made_static(program).bits > NARROW_INDEX_BITS
        or any(isinstance(wanted, Entropy | MutualInformation) for wanted in program.measurements)
    )
    return has_64_bits() or not needs_64_bits


def _has_basis_with_inputs(program: Program) -> bool:
    bases = [wanted.basis for wanted in program.measurements if isinstance(wanted, Probabilities | State)]
    return not all(_is_fixed(operation) for basis in bases for operation in basis)


def _is_fixed(operation: Operation) -> bool:
    if isinstance(operation, Apply):
        return not any(angle.slots for angle in operation.angles)
    return isinstance(operation, Matrix) and isinstance(operation.operand, Constant)


def _as_rows(value: Array, axis: int | None, has_rows: bool, size: int, rows: int) -> Array:
    """[size * rows, ...]. The rows of one entry of the mapped axis follow those of the last."""
    xp = np if framework_of(value) == "numpy" else jnp
    value = value[None] if axis is None else jnp.moveaxis(value, axis, 0)
    value = value if has_rows else value[:, None]
    return xp.broadcast_to(value, (size, rows, *value.shape[2:])).reshape(size * rows, *value.shape[2:])
