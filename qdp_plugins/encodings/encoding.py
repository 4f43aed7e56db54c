"""An encoding with its width and options settled: the one description that every interface works from."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import torch
from torch import Tensor

from qdp_plugins.caches import plan_cache
from qdp_plugins.encodings import options as check
from qdp_plugins.encodings.catalogue import CATALOGUE, takes_amplitudes, takes_indices
from qdp_plugins.encodings.data_maps import Derived, derive, with_derived
from qdp_plugins.encodings.features import Features
from qdp_plugins.layers import Angle, Layer, Local, Phase
from qdp_plugins.layers.gates import global_phase, relabel
from qdp_plugins.planning.planner import Plan, make_plan
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.circuit import Circuit

WIDEST_BASIS_LOAD = 16
FUNCTIONS_KEPT = 8  # few, since a user's function may hold on to a data set or an autograd graph


@dataclass(frozen=True, eq=False)
class Encoding:
    name: str
    width: int
    num_qubits: int
    bit_order: str
    layers: tuple[Layer, ...]  # feature k on qubit k, whatever the bit order; angles read per-row columns
    derived: tuple[Derived, ...]

    @cached_property
    def takes_amplitudes(self) -> bool:
        """Whether a row is the state itself, up to its norm. Only such rows may be complex."""
        return takes_amplitudes(self.name)

    @cached_property
    def takes_indices(self) -> bool:
        """Whether a row names one basis state, by its index or by its bits. Such rows have no gradient."""
        return takes_indices(self.name)

    @property
    def takes_bits(self) -> bool:
        return self.takes_indices and self.width > 1

    @property
    def loads_data(self) -> bool:
        """Whether the features are a Load's operand, and not angles."""
        return self.takes_amplitudes or self.takes_indices

    @property
    def is_wide_basis(self) -> bool:
        """Whether a circuit should flip its qubits one by one, since a Load would join them all in one light cone."""
        return self.takes_indices and self.num_qubits > WIDEST_BASIS_LOAD

    @cached_property
    def plan(self) -> Plan:
        if self.loads_data:
            return _planned(self.num_qubits, self.layers, False)
        # A feature that no angle reads joins a global phase of zero, so that NaN in it still spoils its row.
        ties = (global_phase(0 * Angle.at(k)) for k in sorted(set(range(self.width)) - _columns_read(self.layers)))
        return _planned(self.num_qubits, (*self.layers, *ties), self.bit_order == "big")

    def row_values(self, row: Sequence[Any]) -> list[Any]:
        """What `Angle.evaluate` needs to write the layers as a framework's gates."""
        return [*row, *derive(self.derived, row)]

    def data(self, features: Tensor) -> Tensor:
        """From [rows, width] features, the layers' per-row values or the Load's operand."""
        if features.is_complex() and not self.takes_amplitudes:
            raise ValueError(f"'{self.name}' takes real features, got complex ones. Only 'amplitude' takes those.")
        if not self.takes_indices:
            return with_derived(self.derived, features)
        if self.width == 1:
            return features[:, 0]
        places = torch.arange(self.width, device=features.device)
        indices = (features.long() << (places.flip(0) if self.bit_order == "big" else places)).sum(1)
        return indices.masked_fill(((features != 0) & (features != 1)).any(1), -1)

    def bind(self, features: Tensor) -> Circuit:
        data = self.data(features)
        if self.loads_data:
            memory.require_width(self.num_qubits)
            return Circuit(self.plan, len(features), operands=(data,))
        return Circuit(self.plan, len(features), per_row=data)


def find_encoding(
    name: str,
    width: int,
    num_qubits: int | None = None,
    bit_order: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Encoding:
    """Cached by structure. Raises a ValueError for an unknown name or option, or a width that does not fit."""
    if not isinstance(name, str) or num_qubits is not None:  # these may not be fit to key the cache
        num_qubits = count_qubits(name, width, num_qubits)
    if bit_order is not None:
        check.one_of("bit_order", bit_order, ("little", "big"))
    if not options:
        return _cached(name, width, num_qubits, bit_order)
    settled = {key: check.frozen(value) for key, value in options.items()}
    build: Callable[..., Encoding] = _cached
    if callable(settled.get("entanglement")):  # its answer may change between calls, and it decides the structure
        build = _build
    elif callable(settled.get("data_map_func")):
        build = _recent
    return build(name, width, num_qubits, bit_order, **settled)


def count_qubits(name: str, width: int, num_qubits: int | None = None) -> int:
    """`find_encoding(...).num_qubits`, without building anything."""
    entry = CATALOGUE[check.one_of("encoding", name, CATALOGUE)]
    if width == 0:
        raise ValueError(f"'{name}' needs at least one feature per row, got none.")
    return entry.qubits(name, width, None if num_qubits is None else check.count("num_qubits", num_qubits, least=1))


def option_names(name: str) -> list[str]:
    return list(option_defaults(name))


def option_defaults(name: str) -> dict[str, Any]:
    _, *options = inspect.signature(CATALOGUE[check.one_of("encoding", name, CATALOGUE)].layers).parameters.values()
    return {option.name: option.default for option in options}


def _build(name: str, width: int, num_qubits: int | None, bit_order: str | None, /, **options: Any) -> Encoding:
    known = option_names(name)
    for key in options:
        if key not in known:
            remedy = f"Its options are: {', '.join(known)}." if known else "It takes none."
            raise ValueError(f"'{name}' has no option {key!r}. {remedy}")
    entry, num_qubits = CATALOGUE[name], count_qubits(name, width, num_qubits)
    if entry.takes == "amplitudes" or num_qubits > width:  # a feature for each qubit may never need a state vector
        memory.require_width(num_qubits)
    features = Features(width, num_qubits)
    layers = tuple(entry.layers(features, **options))
    return Encoding(name, width, num_qubits, bit_order or entry.bit_order, layers, tuple(features.derived))


_cached = plan_cache(_build)
_recent = lru_cache(FUNCTIONS_KEPT, typed=True)(_build)


@plan_cache
def _planned(num_qubits: int, layers: tuple[Layer, ...], reverse: bool) -> Plan:
    """Keyed by the layers, so that a lambda written afresh in each call does not cost a new plan."""
    return make_plan(num_qubits, relabel(layers, lambda qubit: num_qubits - 1 - qubit) if reverse else layers)


def _columns_read(layers: Sequence[Layer]) -> set[int]:
    angles = [gate.angle for layer in layers if isinstance(layer, Local) for gate in layer.gates]
    angles += [term.angle for layer in layers if isinstance(layer, Phase) for term in layer.terms]
    return {slot.column for angle in angles for slot in angle.slots}
