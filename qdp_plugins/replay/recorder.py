"""Watches a function's torch calls, and notices when the values of its tensors could change what it does."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from qdp_plugins.replay.subject import Subject
from qdp_plugins.replay.transcript import Line, Name, Simulated, Transcript, called, leaves, replaced
from qdp_plugins.simulation import simulate
from qdp_plugins.torch_modes import DispatchMode

# What these return is the same for all the tensors that a transcript is played on.
_DESCRIBE = re.compile(
    r"shape|size|ndim|dim|ndimension|numel|nelement|__len__|dtype|result_type|itemsize|element_size|nbytes|device"
    r"|layout|requires_grad|is_(complex|conj|floating_point|cpu|cuda|meta|sparse)"
)
_IN_PLACE = re.compile(r"[^_].*_|__setitem__|__i(add|sub|mul|truediv|div|floordiv|mod|pow|and|or|xor|[lr]shift)__")
_READ = ("__bool__", "__float__", "__int__", "__index__", "__array__", "item", "tolist", "numpy")
_CONVERT = ("to", "type", "type_as", "as_tensor", "asarray", "float", "double", "cpu")  # often to what it already is


class Abandoned(BaseException):
    """Ends a run whose result is no longer wanted. The function's own handlers must not catch it."""


class Recorder(TorchFunctionMode):
    """`run` fills in the `transcript`, or finds an `obstacle` to playing it.

    Args:
        tensors: the function's arguments, then the other tensors that it can reach.
        stand_ins: by the id of such a tensor, what to use in its place.
        rehearses: whether the tensors' values are made up, so that nothing but the transcript is wanted.
        stops: whether an obstacle ends the run, by raising `Abandoned`.
    """

    def __init__(
        self,
        subject: Subject,
        tensors: Sequence[Tensor],
        stand_ins: Mapping[int, Tensor],
        rehearses: bool,
        stops: bool,
    ) -> None:
        super().__init__()
        self.transcript, self._stand_ins, self._subject, self._rehearses = Transcript(), stand_ins, subject, rehearses
        self.obstacle: str | None = None
        self._stops = stops
        self.seen: dict[Name, Tensor] = {}  # which also keeps their ids from being used again
        self._names: dict[int, Name] = {}
        self._varying_memory: set[int] = set()
        self._operators = _Operators(self._unseen, self._varies)
        self._modes = _modes()
        self._all_vary = False  # once one has been written to, since any other may be a view of it
        self.transcript.inputs = [self._named(tensor, varies=True) for tensor in tensors]

    def run(self, arguments: Sequence[Tensor]) -> Tensor:
        with self._operators, self:
            result = self._subject(*arguments)
        self.transcript.outputs = [self._name_of(result)]
        if not self.transcript.outputs[0].varies:
            self._refuse("gives a result that no tensor affects")
        if obstacle := self._subject.hidden_obstacle():
            self._refuse(obstacle)
        return result

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords, title = keywords or {}, called(function)
        if self._stand_ins:
            arguments, keywords = replaced((arguments, keywords), Tensor, lambda t: self._stand_ins.get(id(t), t))
        findings: set[str] = set()
        self._operators.findings = findings
        try:
            if _DESCRIBE.fullmatch(title):
                return function(*arguments, **keywords)
            if function is simulate:
                program, values, settings = arguments
                results = simulate(program, values, settings._replace(validate=False) if self._rehearses else settings)
                return self._note(Simulated(program, settings), tuple(values), {}, results, set())
            if title == "cpu" and self._subject.excuse():  # on the way to NumPy
                return arguments[0]
            if title in ("__array__", "numpy") and (excuse := self._subject.excuse()):
                if excuse.check:
                    self._note(excuse.check, arguments[:1], {}, None, None)
                    if not self._rehearses:
                        excuse.check(arguments[0])
                return excuse.answer
            if title in _READ and self._varies(arguments):  # asked first, since a fake tensor has no value to give
                self._refuse(f"reads a tensor's value, with `{title}`")
            return self._note(function, arguments, keywords, function(*arguments, **keywords), findings)
        finally:
            self._operators.findings = None

    def _note(self, function: Any, arguments: Any, keywords: Any, result: Any, findings: set[str] | None) -> Any:
        """Adds the line for a call that has been made. A check has no findings."""
        title, transcript = called(function), self.transcript
        if self.obstacle or (title in _CONVERT and result is arguments[0]):
            return result
        named = replaced(replaced((tuple(arguments), keywords), Tensor, self._name_of), np.ndarray, np.array)
        varies = self._all_vary or any(name.varies for name in leaves(named, Name))
        writes = bool(_IN_PLACE.fullmatch(title) or keywords.get("inplace") or keywords.get("out") is not None)
        tensors = list(result) if isinstance(result, tuple | list) else [] if result is None and writes else [result]
        if findings is None:
            tensors = []
        elif not all(isinstance(tensor, Tensor) for tensor in tensors):
            if varies and leaves(named, Name):
                self._refuse(f"reads a tensor's value, with `{title}`")
            return result
        elif varies and "reads" in findings:
            self._refuse(f"lets a tensor's value steer `{title}`")
        elif varies and _modes() != self._modes:
            self._refuse("switches gradients or autocast on or off, as a custom autograd Function does")
        elif keywords.get("generator") is not None:
            self._refuse("draws from a generator of its own")
        elif "random" in findings:
            varies = transcript.is_random = True
        transcript.changes_in_place |= writes
        self._all_vary |= writes and varies
        arguments, keywords = named
        transcript.lines.append(
            Line(function, arguments, keywords, tuple([self._named(tensor, varies) for tensor in tensors]))
        )
        return result

    def _named(self, tensor: Tensor, varies: bool) -> Name:
        name = self._names[id(tensor)] = Name(tensor.shape, tensor.dtype, tensor.device, varies)
        self.seen[name] = tensor
        self._varying_memory.update([_memory(tensor)] if varies else [])
        return name

    def _name_of(self, tensor: Tensor) -> Name:
        """One that nothing here made comes from NumPy, or from a library's own store."""
        if id(tensor) not in self._names:
            if tensor.requires_grad or _memory(tensor) in self._varying_memory:
                self._refuse("uses a tensor whose source cannot be followed")
            self.transcript.constants[self._named(tensor, varies=False)] = tensor
        return self._names[id(tensor)]

    def _unseen(self, tensors: Sequence[Tensor]) -> None:
        """Hears of an operator that no torch function called."""
        if self._varies(tensors):
            self._refuse("computes with a tensor outside torch's Python functions")

    def _varies(self, arguments: Any) -> bool:
        return any(_memory(tensor) in self._varying_memory for tensor in leaves(arguments, Tensor))

    def _refuse(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle
        if self._stops:
            raise Abandoned


class _Operators(DispatchMode):
    """Finds out what a torch function does, from the tags of the operators that it comes down to."""

    def __init__(self, unseen: Callable[[Sequence[Tensor]], None], varies: Callable[[Any], bool]) -> None:
        super().__init__()
        self.unseen, self.varies = unseen, varies
        self.has_traced_sizes = torch.jit.is_tracing()  # which makes a tensor of every size
        self.findings: set[str] | None = None  # of the function in progress

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords, tags = keywords or {}, getattr(operator, "tags", ())
        if self.findings is None:
            self.unseen(leaves((arguments, keywords), Tensor))
        elif torch.is_inference_mode_enabled() and hasattr(operator, "decompose"):  # there they arrive whole
            with self:
                if (result := operator.decompose(*arguments, **keywords)) is not NotImplemented:
                    return result
        if self.findings is not None:
            if torch.Tag.nondeterministic_seeded in tags:
                self.findings.add("random")
            reads = torch.Tag.data_dependent_output in tags
            if reads and self.has_traced_sizes:
                reads = self.varies(arguments)
            if reads or _has_open_shape(operator, tags, arguments):
                self.findings.add("reads")
        return operator(*arguments, **keywords)


def _has_open_shape(operator: Any, tags: Sequence[torch.Tag], arguments: Any) -> bool:
    if operator is torch.ops.aten.index.Tensor:  # only a mask makes it so
        return any(index.dtype in (torch.bool, torch.uint8) for index in leaves(arguments[1], Tensor))
    return torch.Tag.dynamic_output_shape in tags


def _memory(tensor: Tensor) -> int:
    """The same for all its views."""
    return id(torch.func.debug_unwrap(tensor).untyped_storage() if tensor.layout is torch.strided else tensor)


def _modes() -> tuple[bool, ...]:
    return torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda")
