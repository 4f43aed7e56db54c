"""A program with everything settled but the numbers. Small models spend their time here, so it is kept short."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from qdp_plugins.backends import Trail
from qdp_plugins.bridges.frameworks import Array
from qdp_plugins.runtime import memory, pair
from qdp_plugins.runtime.arrays import has_nan
from qdp_plugins.simulation.diagnosis import check_results, check_values
from qdp_plugins.simulation.outcomes import spread_probabilities
from qdp_plugins.simulation.preparation import find_simulation
from qdp_plugins.simulation.settings import Settings
from qdp_plugins.simulation.signature import Signature
from qdp_plugins.torch_modes import in_transform, is_vectorised


class Call:
    """Serves any NumPy or torch values of its signature, any number of times."""

    def __init__(self, signature: Signature, settings: Settings) -> None:
        self.signature, self.settings = signature, settings
        self.layout, self.batch = signature.layout, signature.batch
        self.rows = rows = 1 if self.batch is None else self.batch
        self.target = target = settings.target(settings.dtype or signature.precision, signature.home)
        self.simulation = simulation = find_simulation(self.layout, rows or 1, target.device)
        size = (rows or 1) * simulation.largest * target.dtype.itemsize // 2
        memory.require(size, target.device, "The result", "Measure fewer qubits, or pass fewer rows at a time.")
        self.plan = simulation.table_plan if rows and signature.is_tidy and target.device == signature.home else None
        # The memory that the direct way needs, where that is worth asking about.
        self._size = 0
        if (
            self.plan is not None
            and pair.MOST_COPIES * rows * target.dtype.itemsize << self.plan.num_qubits >= memory.SMALL
        ):
            self._size = sum(pair.needs(self.plan, rows, target, backward=True).values())

    def results(self, values: Sequence[Array]) -> list[Tensor]:
        """One for each measurement, on the tensors' device, and differentiable."""
        if self.plan is None or in_transform() or (self._size and not memory.fits(self._size, self.target.device)):
            home = self.signature.home
            return [(result[0] if self.batch is None else result).to(home) for result in self._by_readout(values)]
        table = _Direct.apply(self, torch.is_grad_enabled(), *values)
        return [table[0] if self.batch is None else table]

    def _by_readout(self, values: Sequence[Array]) -> list[Tensor]:
        simulation, settings = self.simulation, self.settings
        packed = self.layout.pack(values, self.rows, self.target.device)
        may_overflow = settings.validate and check_values(self.layout, values, packed, settings.name_row)
        results = list(simulation.run(packed, self.target).results)
        for k, outcomes in simulation.outcomes.items():
            results[k] = spread_probabilities(results[k], outcomes, packed.numbers.operands, self.target)
        is_suspect = settings.validate and (may_overflow or simulation.readout.may_be_complex)
        if is_suspect and not simulation.postselects and any(map(has_nan, results)):
            check_results(results, settings.name_row)
        return results


class _Direct(torch.autograd.Function):
    """From the caller's own tensors to a table of expectations, as one node of autograd's graph."""

    @staticmethod
    def forward(ctx: Any, call: Call, has_grad: bool, *values: Array) -> Tensor:
        plan, target, settings = call.plan, call.target, call.settings
        assert plan is not None
        packed = call.layout.pack(values, call.rows, target.device)
        may_overflow = settings.validate and check_values(call.layout, values, packed, settings.name_row)
        numbers, keep = pair.prepared(plan, packed.numbers, target), has_grad and True in ctx.needs_input_grad
        final, table = pair.forward(plan, numbers, target, keep)
        assert table is not None
        if may_overflow:
            check_results([table], settings.name_row)
        if keep:
            ctx.call, ctx.values, ctx.numbers, ctx.final = call, values, numbers, final
            ctx.save_for_backward(*[value for value in values if isinstance(value, Tensor)])
        return table

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        call, wanted, values = ctx.call, ctx.needs_input_grad[2:], ctx.values
        ctx.saved_tensors  # noqa: B018 (raises if one was changed in place since)
        if torch.is_grad_enabled() or in_transform() or is_vectorised(seed):
            return None, None, *_by_autograd(call, values, wanted, seed)
        trail, ctx.final = Trail(ctx.final, None, seed), None  # a second pass computes the state again
        per_row = sum(map(wanted.__getitem__, call.layout.batched))
        gradients = pair.backward(call.plan, ctx.numbers, call.target, (per_row > 0, sum(wanted) > per_row), trail)
        return None, None, *[g if want else None for g, want in zip(call.layout.unpack(*gradients, values), wanted)]


def _by_autograd(call: Call, values: Sequence[Array], wanted: Sequence[bool], seed: Tensor) -> list[Tensor | None]:
    """The gradients by the longer way, which can be differentiated again, and mapped."""
    places = list(compress(range(len(values)), wanted))
    firsts = list({id(values[k]): k for k in reversed(places)}.values())

    def table(*tensors: Tensor) -> Tensor:
        given = {id(values[k]): tensor for k, tensor in zip(firsts, tensors)}
        return call._by_readout([given.get(id(value), value) for value in values])[0]

    gradients = dict(zip(firsts, torch.func.vjp(table, *(values[k] for k in firsts))[1](seed)))
    return [gradients.get(k) for k in range(len(values))]
