"""A program with everything settled but the numbers. Small models spend their time here, so it is kept short."""

from collections.abc import Sequence
from copy import copy

import torch
from torch import Tensor

from qdp_plugins.bridges.frameworks import Array
from qdp_plugins.program import Program
from qdp_plugins.runtime import memory, pair
from qdp_plugins.runtime.arrays import has_nan
from qdp_plugins.runtime.circuit import Outcome
from qdp_plugins.runtime.target import circumstances
from qdp_plugins.simulation.diagnosis import check_coefficients, check_results, check_values
from qdp_plugins.simulation.direct import Direct
from qdp_plugins.simulation.outcomes import spread_probabilities
from qdp_plugins.simulation.preparation import find_simulation
from qdp_plugins.simulation.settings import Settings
from qdp_plugins.simulation.signature import Signature, find_signature
from qdp_plugins.torch_modes import in_transform

CALLS_KEPT = 8  # for each signature


def find_call(program: Program, values: Sequence[Array], settings: Settings) -> "Call":
    """This runs on every call."""
    signature = find_signature(program, values)
    key = settings.dtype, settings.device, settings.validate, circumstances()
    if (call := signature.calls.get(key)) is None:
        if len(signature.calls) >= CALLS_KEPT:
            signature.calls.clear()
        call = signature.calls[key] = Call(signature, settings._replace(name_row=int))
    if settings.name_row is not int:  # that is often a new function in each call, and may hold a lot
        call = copy(call)
        call.settings = settings
    return call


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
        self._direct: list[Direct] = []  # made on first use, for all copies of this call

        plan = simulation.angle_plan
        self.can_go_directly = bool(plan and rows and signature.is_tidy and target.device == signature.home)
        if plan and self.can_go_directly:
            states = rows * target.dtype.itemsize << plan.num_qubits
            spare = 2 * states * (simulation.readout.spare_states or 0)
            self._direct_size = spare + sum(pair.needs(plan, rows, target, backward=True).values())

    def results(self, values: Sequence[Array]) -> list[Tensor]:
        """One for each measurement, on the tensors' device, and differentiable."""
        if in_transform() or not self.fits_directly():
            results = [result.to(self.signature.home) for result in self._in_general(values)]
        else:
            results = self._directly(values)
        return [result[0] for result in results] if self.batch is None else results

    def fits_directly(self) -> bool:
        return self.can_go_directly and memory.fits(self._direct_size, self.target.device)

    def direct(self, like: Sequence[Array]) -> Direct:
        if not self._direct:
            assert self.simulation.angle_plan
            self._direct.append(Direct(self.simulation.angle_plan, self.layout, like, self.rows, self.target))
        return self._direct[0]

    def _directly(self, values: Sequence[Array]) -> list[Tensor]:
        simulation, settings, layout = self.simulation, self.settings, self.layout
        is_followed = self.signature.framework == "torch" and torch.is_grad_enabled()
        states, expectations = self.direct(values)(values, settings, is_followed)
        if simulation.is_table:
            return [expectations]  # type: ignore[list-item]
        coefficients = layout.joined_coefficients(values, self.target.device)
        results = simulation.read(Outcome(states, expectations), coefficients, self.target)
        if settings.validate and simulation.readout.may_be_complex:
            check_coefficients(layout.program, values, results, settings.name_row)
        return results

    def _in_general(self, values: Sequence[Array]) -> list[Tensor]:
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
