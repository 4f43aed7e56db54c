"""The torch calls that a function made, as data that can be played again on other tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import has_torch_function_unary

from qdp_plugins.backends.tensors import in_use
from qdp_plugins.bridges.frameworks import Array
from qdp_plugins.program import Program
from qdp_plugins.simulation import Settings, simulate
from qdp_plugins.simulation.call import Call, find_call
from qdp_plugins.torch_modes import in_graph


@dataclass(eq=False, slots=True)
class Name:
    """Stands for one tensor."""

    shape: torch.Size
    dtype: torch.dtype
    device: torch.device
    varies: bool = True  # from call to call


class Line(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]  # with names in place of tensors
    keywords: dict[str, Any]
    results: tuple[Name, ...]  # none for a check, or for a change in place

    @property
    def reads(self) -> list[Name]:
        return leaves((self.arguments, self.keywords), Name)

    def call(self, tensor_of: Callable[[Name], Tensor]) -> Sequence[Tensor]:
        keywords = self.keywords and replaced(self.keywords, Name, tensor_of)
        results = self.function(*replaced(self.arguments, Name, tensor_of), **keywords)
        return (results,) if isinstance(results, Tensor) else results or ()


@dataclass
class Transcript:
    inputs: list[Name] = field(default_factory=list)
    constants: dict[Name, Tensor] = field(default_factory=dict)
    lines: list[Line] = field(default_factory=list)
    outputs: list[Name] = field(default_factory=list)  # one, once the function has returned
    is_random: bool = False
    changes_in_place: bool = False

    def play(self, tensors: Sequence[Tensor]) -> Tensor:
        if self._only_line is not None:
            return self.lines[0].function(*[tensors[k] for k in self._only_line])[0]
        known = dict(zip(self.inputs, tensors))
        for name, constant in self.constants.items():
            if name.device.type == "cuda":
                in_use(name.device, constant)
            known[name] = constant.clone() if self.changes_in_place else constant
        for line in self.lines:
            known.update(zip(line.results, line.call(known.__getitem__)))
        return known[self.outputs[0]]

    @cached_property
    def _only_line(self) -> list[int] | None:
        """The places of the inputs, where all that is left is to simulate those."""
        line = self.lines[0]
        if len(self.lines) > 1 or not isinstance(line.function, Simulated) or list(line.results) != self.outputs:
            return None
        is_plain = all(isinstance(each, Name) and each in self.inputs for each in line.arguments)
        return list(map(self.inputs.index, line.arguments)) if is_plain else None


@dataclass(eq=False)
class Simulated:
    """The function of a line that calls `simulate`. Its arguments are the values."""

    program: Program
    settings: Settings
    call: Call | None = None  # a transcript is played only on tensors of one signature

    def __call__(self, *values: Array) -> list[Tensor]:
        if in_graph() or has_torch_function_unary(None):
            return simulate(self.program, values, self.settings)
        if self.call is None:
            self.call = find_call(self.program, values, self.settings)
        return self.call.results(values)


def replaced(nested: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """A copy of nested arguments, with each object of that kind replaced."""
    container = type(nested)
    if container is tuple or container is list:
        return container([replace(each) if type(each) is kind else replaced(each, kind, replace) for each in nested])
    if container is dict:
        return {key: replaced(each, kind, replace) for key, each in nested.items()}
    if container is slice:
        return slice(*replaced((nested.start, nested.stop, nested.step), kind, replace))
    return replace(nested) if isinstance(nested, kind) else nested


def leaves(nested: Any, kind: type) -> list[Any]:
    found: list[Any] = []
    replaced(nested, kind, found.append)
    return found


def called(function: Callable[..., Any]) -> str:
    """The name of a torch function, method or property."""
    name = getattr(function, "__name__", "")
    return function.__self__.__name__ if name == "__get__" else name  # type: ignore[attr-defined]
