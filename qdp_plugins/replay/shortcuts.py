"""Shortens a transcript. A circuit written gate by gate takes its tensors apart, and here they are kept whole.

Most of its lines only move entries about. Playing those on the entries' serial numbers shows where each came from.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from qdp_plugins.caches import plan_cache
from qdp_plugins.program import Input, Program
from qdp_plugins.replay.transcript import Line, Name, Simulated, Transcript, called, leaves, replaced
from qdp_plugins.simulation.packing import Rewired

LARGEST_FOLLOWED = 1 << 22  # entries of a tensor. Beyond this, the lines that take it apart cost little by comparison.
FEWEST_JOINED = 4  # lines of the same arithmetic, from which gathering their operands pays

_MOVES = {
    *("__getitem__", "select", "narrow", "index_select", "take", "flip", "roll", "clone", "contiguous"),
    *("unbind", "split", "chunk", "unsafe_chunk"),
    *("stack", "hstack", "vstack", "column_stack", "cat", "concatenate"),
    *("reshape", "flatten", "unflatten", "ravel", "squeeze", "unsqueeze", "expand", "broadcast_to", "repeat"),
    *("tile", "T", "mT", "t", "transpose", "permute", "movedim", "moveaxis", "swapaxes"),
}
_ENTRYWISE = {
    *("add", "sub", "mul", "div", "pow", "neg", "abs", "square", "sqrt", "exp", "log", "sigmoid", "tanh"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "arcsin", "arccos", "arctan", "__rsub__", "__rdiv__", "__rpow__"),
}


class Picks(NamedTuple):
    """A tensor as entries of another."""

    source: Name
    places: Tensor  # in the flattened source, in the tensor's own shape


def shortened(transcript: Transcript) -> Transcript:
    """For one in which nothing changes in place."""
    writer, lines = _Writer(dict(transcript.constants)), _needed(transcript).lines
    for group in [[line] for line in lines] if transcript.is_random else _alike(lines):
        writer.add(group)
    outputs = [writer.whole(transcript.outputs[0])]
    return _needed(replace(transcript, constants=writer.constants, lines=writer.lines, outputs=outputs))


def _needed(transcript: Transcript) -> Transcript:
    """Without the lines and constants that the output does not depend on."""
    needed, kept = set(transcript.outputs), []
    for line in reversed(transcript.lines):
        may_draw = transcript.is_random and called(line.function) not in _MOVES  # later draws would depend on it
        if may_draw or not line.results or needed.intersection(line.results):
            needed.update(line.reads)
            kept.append(line)
    constants = {name: tensor for name, tensor in transcript.constants.items() if name in needed}
    return replace(transcript, constants=constants, lines=kept[::-1])


def _alike(lines: Sequence[Line]) -> list[list[Line]]:
    """In an order that can be run, with lines of the same arithmetic together where none depends on another."""
    depths: dict[Name, int] = {}  # the lines before it, leaving out moves
    groups: defaultdict[tuple[int, Hashable], list[Line]] = defaultdict(list)
    for k, line in enumerate(lines):
        depth = max((depths.get(name, 0) for name in line.reads), default=0) + (called(line.function) not in _MOVES)
        depths.update(dict.fromkeys(line.results, depth))
        groups[depth, _pattern(line) or k].append(line)
    return [groups[key] for key in sorted(groups, key=lambda key: key[0])]


def _pattern(line: Line) -> Hashable | None:
    if called(line.function) not in _ENTRYWISE or line.keywords:
        return None
    (result,) = line.results
    if not all(isinstance(each, int | float | Name) for each in line.arguments) or not _is_followed(line):
        return None
    return line.function, result.dtype, *[each.shape if isinstance(each, Name) else each for each in line.arguments]


def _is_followed(line: Line) -> bool:
    """Whether its tensors are small floats, all of one kind. Indices that are constant may come with them."""
    names = [*line.results, *(name for name in line.reads if name.varies or name.dtype.is_floating_point)]
    is_small = all(math.prod(name.shape) <= LARGEST_FOLLOWED for name in names)
    return is_small and len({(name.dtype, name.device) for name in names}) == 1 and names[0].dtype.is_floating_point


class _Writer:
    """Writes the new lines. It keeps every old one, and those that nothing needs any more are dropped afterwards."""

    def __init__(self, constants: dict[Name, Tensor]) -> None:
        self.constants = constants
        self.lines: list[Line] = []
        self._picks: dict[Name, Picks] = {}

    def add(self, lines: Sequence[Line]) -> None:
        by_sources: defaultdict[tuple[Name, ...], list[Line]] = defaultdict(list)
        for line in lines:
            by_sources[tuple([self._source(name) for name in line.reads])].append(line)
        for members in by_sources.values():
            if len(members) >= FEWEST_JOINED:
                self._join(members)
                continue
            for line in members:
                self._write(self._rewired(line) if isinstance(line.function, Simulated) else line)

    def whole(self, name: Name) -> Name:
        """The same entries, by at most one line from their source."""
        return self._gathered(self._picks[name]) if name in self._picks else name

    def _write(self, line: Line) -> None:
        if called(line.function) == "view" and not line.keywords and not leaves(line.arguments, torch.dtype):
            line = line._replace(function=Tensor.reshape)  # what it reads may now have other strides
        self.lines.append(line)
        if called(line.function) not in _MOVES or not _is_followed(line):
            return
        floats = [name for name in line.reads if name.dtype.is_floating_point]
        indices = {name: self.constants[name] for name in line.reads if name not in floats}
        sources = set(map(self._source, floats))
        if len(sources) == 1 and all(index.is_cpu for index in indices.values()):
            places = line.call(lambda name: indices[name] if name in indices else self._picks_of(name).places)
            self._picks.update({name: Picks(self._source(floats[0]), each) for name, each in zip(line.results, places)})

    def _source(self, name: Name) -> Name:
        return self._picks[name].source if name in self._picks else name

    def _picks_of(self, name: Name) -> Picks:
        if name in self._picks:
            return self._picks[name]
        return Picks(name, torch.arange(math.prod(name.shape), device="cpu").reshape(name.shape))

    def _join(self, members: Sequence[Line]) -> None:
        """One line for them all, with a last axis for the members."""

        def operand(column: Sequence[Name]) -> Name:
            picks = [self._picks_of(name) for name in column]
            return self._gathered(Picks(picks[0].source, torch.stack([each.places for each in picks], -1)))

        columns = zip(*(member.arguments for member in members))
        arguments = tuple([operand(column) if isinstance(column[0], Name) else column[0] for column in columns])
        (first,) = members[0].results
        joined = replace(first, shape=torch.Size([*first.shape, len(members)]))
        self.lines.append(Line(members[0].function, arguments, {}, (joined,)))
        places = self._picks_of(joined).places
        for k, member in enumerate(members):
            self.lines.append(Line(torch.select, (joined, -1, k), {}, member.results))
            self._picks[member.results[0]] = Picks(joined, places[..., k])

    def _is_whole(self, picks: Picks) -> bool:
        return torch.equal(picks.places.flatten(), self._picks_of(picks.source).places.flatten())

    def _gathered(self, picks: Picks) -> Name:
        source, places = picks
        name = replace(source, shape=places.shape)
        if self._is_whole(picks):
            if places.shape == source.shape:
                return source
            self.lines.append(Line(torch.reshape, (source, tuple(places.shape)), {}, (name,)))
            return name
        by_row = _columns(picks)
        rows, columns = (1, places.flatten()) if by_row is None else (len(places), by_row)
        index = Name(columns.shape, columns.dtype, source.device, varies=False)
        self.constants[index] = columns.to(source.device)
        self.lines.append(Line(_gather, (source, rows, index, tuple(places.shape)), {}, (name,)))
        return name

    def _rewired(self, line: Line) -> Line:
        """Has the program read its angles straight from the tensors that they were taken from."""
        assert isinstance(line.function, Simulated)
        program = line.function.program
        taken = [self._picks[name] for name in line.reads if name in self._picks]
        if all(picks.places.shape == picks.source.shape and self._is_whole(picks) for picks in taken):
            return line._replace(arguments=replaced(line.arguments, Name, self._source))  # the same plan then serves
        inputs, values, start = [], [], 0
        sources: dict[int, int] = {}  # the new column for each old one
        readers: defaultdict[tuple[Name, bool], dict[int, int]] = defaultdict(dict)  # from old columns to the source's
        for each, value in zip(program.inputs, line.arguments):
            is_batch = isinstance(value, Name) and len(value.shape) > each.rank
            picks = self._picks.get(value) if isinstance(value, Name) and each.kind == "angles" else None
            columns = None if picks is None or each.encoding else _columns(picks) if is_batch else picks.places
            if picks is not None and columns is not None and columns.numel():
                readers[picks.source, is_batch].update(zip(each.columns, columns.flatten().tolist()))
                continue
            if each.kind == "angles":
                each, old = replace(each, columns=range(start, start + len(each.columns))), each.columns
                sources.update(zip(old, each.columns))
                start = each.columns.stop
            inputs.append(each)
            values.append(value)
        for (source, is_batch), read in readers.items():
            used = sorted(set(read.values()))
            places = self._picks_of(source).places.reshape(source.shape[0] if is_batch else 1, -1)
            if len(used) < places.shape[1]:  # what the circuit leaves out may be NaN, or large
                source = self._gathered(Picks(source, places[:, used] if is_batch else places[0, used]))
            new = {column: start + k for k, column in enumerate(used)}
            sources.update({old: new[column] for old, column in read.items()})
            inputs.append(Input("angles", len(source.shape) - is_batch, range(start, start := start + len(used))))
            values.append(source)
        if not readers:
            return line
        rewired = _rewired_program(program, tuple(inputs), tuple([sources[old] for old in range(len(sources))]))
        return Line(Simulated(rewired, line.function.settings), tuple(values), {}, line.results)


def _columns(picks: Picks) -> Tensor | None:
    """Where each row takes the same columns of the source's same row, those columns."""
    source, places = picks
    if not places.numel() or not places.ndim or places.shape[:1] != source.shape[:1]:
        return None
    width, table = math.prod(source.shape[1:]), places.reshape(len(places), -1)
    is_regular = (table == table[0] + width * torch.arange(len(table), device="cpu")[:, None]).all()
    return table[0] if is_regular and table[0].max() < width else None


def _gather(source: Tensor, rows: int, columns: Tensor, shape: tuple[int, ...]) -> Tensor:
    return source.reshape(rows, -1).index_select(1, columns).view(shape)


@plan_cache
def _rewired_program(program: Program, inputs: tuple[Input, ...], sources: tuple[int, ...]) -> Rewired:
    """Cached, so that the transcripts for all batch sizes share their plans."""
    return Rewired(program.num_qubits, program.operations, program.measurements, inputs, sources)
