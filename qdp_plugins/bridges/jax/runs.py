"""The pure pair as two nodes. The forward one keeps its final state, so the backward one does not compute it again.

Angles arrive with a last axis of pieces, whose sum they are. Two carry double precision where JAX has only single.
"""

from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax import ShapeDtypeStruct as Shape
from jax.interpreters import ad
from torch import Tensor

from qdp_plugins.backends import FIRST_OPERAND, PER_ROW, SHARED, Numbers, Program, Trail
from qdp_plugins.bridges.derivatives import Pullback, Pushforward
from qdp_plugins.bridges.jax.callbacks import custom_calls_for
from qdp_plugins.bridges.jax.primitive import Axes, Node, Slope, jax_dtype, shape_of
from qdp_plugins.bridges.torch import execution
from qdp_plugins.bridges.torch.gradients import all_per_row
from qdp_plugins.planning.planner import Plan
from qdp_plugins.runtime import memory, pair
from qdp_plugins.runtime.circuit import Circuit, Outcome
from qdp_plugins.runtime.target import Target

JACOBIAN_AMPLITUDES = 1 << 19  # in all the backward passes of a Jacobian that takes forward mode's place
FEW_ROWS = 16  # a CPU runs more than these as well in a loop, with their shared angles still shared


def execute(circuit: Any, target: Target, spare_copies: int) -> Any:
    """From a Circuit to an Outcome, both of JAX's arrays. Raises a TooLargeError unless all its rows fit at once."""
    plan, shared = circuit.plan, circuit.shared
    run = Run(plan, circuit.rows, target)
    memory.require(run.size(spare_copies), target.device, "A run in one piece", pair.REMEDY)
    operands = [jnp.zeros(1)] * len(circuit.operands)  # stands for those that the plan does not read
    for load in plan.loads:
        data = circuit.operands[load.operand]
        is_index = load.kind == "index"
        operands[load.operand] = jax.lax.stop_gradient(data) if is_index else data.astype(jnp.result_type(data, 1.0))
    for k in plan.matrices:
        operands[k] = circuit.operands[k].astype(jax_dtype(target.dtype))
    per_row = jnp.zeros((run.rows, 1, shared.shape[-1]), shared.dtype) if circuit.per_row is None else circuit.per_row
    results: list[Any] = Forward(run)(per_row, shared, *operands)
    return Outcome(results[0] if plan.states else None, results[-1] if plan.words else None)


class Run(NamedTuple):
    """Its inputs are ordered as `Numbers.flat`."""

    plan: Plan
    rows: int
    target: Target

    @property
    def program(self) -> Program:
        return pair.program_for(self.plan, self.target)

    def custom_calls(self, platform: str) -> ModuleType | None:
        return custom_calls_for(platform, self.target) if self.plan.is_fused else None

    def size(self, spare_copies: int = 0) -> int:
        spare = 2 * spare_copies * self.plan.states * self.rows * self.target.dtype.itemsize << self.plan.num_qubits
        return spare + sum(pair.needs(self.plan, self.rows, self.target, backward=True).values())

    def shapes(self, with_states: bool) -> list[Shape]:
        states = Shape((self.rows, 1 << self.plan.num_qubits), jax_dtype(self.target.dtype))
        expectations = Shape((self.rows, len(self.plan.words)), jax_dtype(self.target.dtype.to_real()))
        return [states] * with_states + [expectations] * bool(self.plan.words)

    def numbers(self, inputs: Sequence[Tensor]) -> Numbers:
        per_row, shared = (a[..., 0] if a.shape[-1] == 1 else a.double().sum(-1) for a in inputs[:FIRST_OPERAND])
        return pair.prepared(self.plan, Numbers(self.rows, per_row, shared, tuple(inputs[FIRST_OPERAND:])), self.target)

    def results(self, *inputs_and_state: Tensor) -> list[Tensor]:
        """Differentiable by torch, for forward mode and higher derivatives. Those have no use for the kept state."""
        outcome = execution.execute(Circuit(self.plan, *self.numbers(inputs_and_state[:-1])), self.target)
        return [result.to(inputs_and_state[0].device) for result in outcome if result is not None]


class Forward(Node):
    """From the inputs to the states, if they are wanted or kept, and then the expectations, if there are any.

    It keeps the states if the gradient of some input may be wanted.
    """

    def __init__(self, run: Run, wanted: tuple[int, ...] = ()) -> None:
        self.run, self.wanted, self.keep = run, wanted, bool(wanted)
        self.shapes = run.shapes(self.keep or run.plan.states)

    def compute(self, *inputs: Tensor) -> Sequence[Tensor]:
        plan, _, target = self.run
        outcome = pair.forward(plan, self.run.numbers(inputs), target, self.keep)
        return [result for result in outcome if result is not None]

    def compiled(self, platform: str, *inputs: Array) -> Sequence[Array]:
        if (calls := self.run.custom_calls(platform)) is None:
            return super().compiled(platform, *inputs)
        return calls.forward(self.run.program, self.run.rows, inputs, self.shapes)

    def jvp(self, inputs: Sequence[Array], tangents: dict[int, Array]) -> tuple[Sequence[Array], Sequence[Any]]:
        results = Forward(self.run, tuple(tangents))(*inputs)
        slopes = _RunSlope(self.run, len(inputs), tuple(tangents))(*inputs, results[0], *tangents.values())
        only_kept = [ad.Zero(jax.typeof(results[0]))] * (len(self.shapes) - len(slopes))  # no derivative passes there
        return results[-len(self.shapes) :], [*only_kept, *slopes]

    def mapped(self, inputs: Sequence[Array], axes: Axes, size: int) -> tuple[Sequence[Array], Axes]:
        fold = _Fold(self.run, inputs, axes, size, self.wanted)
        if not fold.is_better:
            return _looped(self, inputs, axes), [0] * len(self.shapes)
        results = list(map(fold.unfolded, Forward(fold.run, fold.wanted)(*fold.inputs)))
        if self.keep and not self.run.plan.states and fold.run.plan is not self.run.plan:
            # A hidden state may lack closing gates, and is good only for its own plan. XLA drops this one if unread.
            results[0] = _looped(self, inputs, axes)[0]
        return results, [0] * len(results)


class _RunSlope(Slope):
    """The kernels have no forward mode. But where the results are few, their whole Jacobian is quicker than torch."""

    def __init__(self, run: Run, count: int, active: tuple[int, ...]) -> None:
        super().__init__(Pushforward(run.results, count + 1, active), run.shapes(run.plan.states))
        reals = sum(shape.size << (shape.dtype.kind == "c") for shape in self.shapes)
        self.run, self.is_small = run, reals * run.rows << run.plan.num_qubits <= JACOBIAN_AMPLITUDES

    def compiled(self, platform: str, *arrays: Array) -> Sequence[Array]:
        return self._by_jacobian(*arrays) if self.is_small else super().compiled(platform, *arrays)

    def mapped(self, arrays: Sequence[Array], axes: Axes, size: int) -> tuple[Sequence[Array], Axes]:
        if not self.is_small or any(axis is not None for axis in axes[: self.function.arity]):
            return super().mapped(arrays, axes, size)
        return jax.vmap(self._by_jacobian, tuple(axes))(*arrays), [0] * len(self.shapes)

    def _by_jacobian(self, *arrays: Array) -> list[Array]:
        known, tangents = arrays[: self.function.arity], arrays[self.function.arity :]
        backward = self.pullback(self.function.active, list(map(shape_of, tangents)))

        def along(place: int, number: Array, unit: complex) -> Array:
            """The tangent of the real part of `unit` times one entry of one result."""
            seeds = [jnp.zeros(shape.shape, shape.dtype) for shape in self.shapes]
            seeds[place] = seeds[place].ravel().at[number].set(unit).reshape(seeds[place].shape)
            gradients = backward(*known, *seeds)
            return jnp.array([(each * tangent).real.sum() for each, tangent in zip(gradients, tangents)]).sum()

        def slope(place: int, shape: Shape) -> Array:
            entries = partial(jax.vmap(along, (None, 0, None)), place, jnp.arange(shape.size))
            parts = entries(1) + 1j * entries(-1j) if shape.dtype.kind == "c" else entries(1)
            return parts.reshape(shape.shape).astype(shape.dtype)

        return [slope(place, shape) for place, shape in enumerate(self.shapes)]

    def pullback(self, wanted: tuple[int, ...], shapes: Sequence[Shape]) -> Node:
        return Backward(self.run, self.function.arity - 1, wanted, shapes)


class Backward(Node):
    """From `count` inputs, the kept state and the results' cotangents, to the gradients of the wanted inputs."""

    def __init__(self, run: Run, count: int, wanted: tuple[int, ...], shapes: Sequence[Shape]) -> None:
        super().__init__(Pullback(run.results, count + 1, wanted), shapes)
        self.run, self.count, self.wanted = run, count, wanted

    def _parts(self, arrays: Sequence[Any]) -> tuple[Sequence[Any], Trail]:
        """JAX's complex gradients are the conjugates of torch's, which the pair follows."""
        state, *seeds = arrays[self.count :]
        plan = self.run.plan
        trail = Trail(state, seeds[0].conj() if plan.states else None, seeds[-1] if plan.words else None)
        return arrays[: self.count], trail

    def compute(self, *tensors: Tensor) -> Sequence[Tensor]:
        plan, _, target = self.run
        inputs, trail = self._parts([tensor.to(target.device) for tensor in tensors])
        wanted = [k in self.wanted for k in range(self.count)]
        gradients: list[Any] = pair.backward(plan, self.run.numbers(inputs), target, wanted, trail)
        return [
            gradients[k][..., None].expand_as(inputs[k]) if k < FIRST_OPERAND else gradients[k].conj()
            for k in self.wanted
        ]

    def compiled(self, platform: str, *arrays: Array) -> Sequence[Array]:
        if (calls := self.run.custom_calls(platform)) is None:
            return super().compiled(platform, *arrays)
        gradients = calls.backward(self.run.program, self.run.rows, *self._parts(arrays), self.wanted)
        return [gradient.conj() for gradient in gradients]

    def mapped(self, arrays: Sequence[Array], axes: Axes, size: int) -> tuple[Sequence[Array], Axes]:
        count = self.count
        fold = _Fold(self.run, arrays[:count], axes[:count], size, self.wanted)
        if not fold.is_better:
            return _looped(self, arrays, axes), [0] * len(self.shapes)
        state, *seeds = map(fold.folded, arrays[count:], axes[count:])
        if fold.run.plan is not self.run.plan:  # under vmap of grad, XLA finds that it has this one already
            state = Forward(fold.run, fold.wanted)(*fold.inputs)[0]
        backward = Backward(fold.run, count, fold.wanted, [shape_of(fold.inputs[k]) for k in fold.wanted])
        gradients = dict(zip(fold.wanted, map(fold.unfolded, backward(*fold.inputs, state, *seeds))))
        if PER_ROW in gradients:
            gradients[PER_ROW], shared = jnp.split(gradients[PER_ROW], [fold.columns], 2)
            gradients[SHARED] = shared.sum(1)
        for k, shape in zip(self.wanted, self.shapes):
            if k >= FIRST_OPERAND and shape.shape[0] < self.run.rows:
                gradients[k] = gradients[k].sum(1, keepdims=True)
        return [gradients[k] for k in self.wanted], [0] * len(self.wanted)


class _Fold:
    """A mapped run as one with more rows. What is mapped, or has a wanted gradient, is no longer shared."""

    def __init__(self, run: Run, inputs: Sequence[Array], axes: Axes, size: int, wanted: Sequence[int]) -> None:
        self.size, self.rows = size, run.rows
        self.wanted = tuple(dict.fromkeys(PER_ROW if k == SHARED else k for k in wanted))
        self.run = run._replace(rows=size * run.rows)
        self.columns = _mapped_first(inputs[PER_ROW], axes[PER_ROW], size).shape[2]
        own = [axis is not None or k in wanted for k, axis in enumerate(axes)]
        if own[SHARED]:
            self.run = self.run._replace(plan=all_per_row(run.plan, self.columns))
        is_idle = run.rows < FEW_ROWS or run.target.device.type != "cpu"
        self.is_better = is_idle and size > 0 and memory.fits(self.run.size(), run.target.device)
        if not self.is_better:
            return
        per_row, shared = self.folded(inputs[PER_ROW], axes[PER_ROW]), inputs[SHARED]
        if own[SHARED]:
            each_row = self.folded(_mapped_first(shared, axes[SHARED], size)[:, None], 0)
            per_row, shared = jnp.concatenate([per_row, each_row], 1), jnp.zeros_like(each_row[0, :1])
        self.inputs = [per_row, shared] + [
            self.folded(inputs[k], axes[k]) if own[k] or len(inputs[k]) > 1 else inputs[k]
            for k in range(FIRST_OPERAND, len(inputs))
        ]

    def folded(self, array: Array, axis: int | None) -> Array:
        """From [rows or 1, ...] for each entry of the mapped axis."""
        array = _mapped_first(array, axis, self.size)
        return jnp.broadcast_to(array, (self.size, self.rows, *array.shape[2:])).reshape(-1, *array.shape[2:])

    def unfolded(self, array: Array) -> Array:
        return array.reshape(self.size, self.rows, *array.shape[1:])


def _mapped_first(array: Array, axis: int | None, size: int) -> Array:
    return jnp.broadcast_to(array, (size, *array.shape)) if axis is None else jnp.moveaxis(array, axis, 0)


def _looped(node: Node, arrays: Sequence[Array], axes: Axes) -> list[Array]:
    def one(own: dict[int, Array]) -> list[Array]:
        return node(*(own.get(k, array) for k, array in enumerate(arrays)))

    return jax.lax.map(one, {k: jnp.moveaxis(arrays[k], axis, 0) for k, axis in enumerate(axes) if axis is not None})
