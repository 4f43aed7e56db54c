"""All that a function can read besides its arguments: closures, globals, and what those hold.

Each place is noted with the object in it, so that checking them all is one pass in C. A tensor is not compared but
fetched, like one more argument. Whatever cannot be watched in this way makes the function unrepeatable.
"""

import dis
import sys
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from operator import getitem, is_
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.replay.purity import IMPURE_BUILTINS, IMPURE_MEMBERS, PURE_PACKAGES, home_of, is_published, is_pure
from qdp_plugins.replay.subject import Subject, Unrepeatable
from qdp_plugins.torch_modes import DeferredWrites

MOST_PLACES = 1 << 15  # checking more would take a millisecond
MOST_BYTES = 1 << 22  # of NumPy's arrays, likewise

_LOOK_AT_ALL = {  # with any of these, code may read attributes that it does not name
    *(
        "getattr",
        "vars",
        "__dict__",
        "attrgetter",
        "methodcaller",
        "hasattr",
        "format",
        "asdict",
        "astuple",
        "replace",
        "state_dict",
    ),
    *(f"{named}{parts}" for named in ("", "named_") for parts in ("parameters", "buffers", "children", "modules")),
    *("get_parameter", "get_buffer", "get_submodule", "apply"),
}
_FIXED = (type(None), type(...), int, float, complex, str, bytes, range, Enum, PurePath, np.generic, np.dtype, np.ufunc)
_FIXED += (torch.dtype, torch.device, torch.layout, MemberDescriptorType, CodeType)  # type: ignore[assignment]
_WRAPPERS = {  # objects written in C, and the attributes that hold their parts
    partial: ("func", "args", "keywords"),
    MethodType: ("__func__", "__self__"),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}
_NAME_ATTRIBUTES = ("_ATTR", "_METHOD", "_CONST", "IMPORT_FROM")  # how the names of such instructions end
_BUILDERS = ("__new__", "__init__", "__post_init__", "__getstate__", "__setstate__", "__repr__")
_MODULE_PARTS = ("_parameters", "_buffers", "_modules")

Getter = Callable[[Any, Any], Any]


class _Places:
    """Places that one function reads, each given as its two arguments."""

    def __init__(self, get: Getter) -> None:
        self.get = get
        self.holders: list[Any] = []
        self.keys: list[Any] = []
        self.found: list[Any] = []


class Surroundings:
    """`obstacle` is set if they cannot be watched. The places that lead there are watched all the same."""

    def __init__(self, subject: Subject) -> None:
        self.obstacle: str | None = None
        self._subject = subject
        self._items, self._attributes = _Places(getitem), _Places(getattr)
        self._tensors: list[Callable[[], Any]] = []
        self._sized: list[Collection[Any]] = []
        self._sizes: list[int] = []
        self._arrays: list[tuple[np.ndarray, bytes]] = []
        self._pending: deque[Any] = deque([subject])
        self._visited: dict[Hashable, Any] = {}
        self._keys: set[Hashable] = set()  # of all the places
        self._named: set[str] = set()  # the attributes that the user's code mentions
        self._unnamed: list[tuple[Mapping[str, Any], set[str]]] = []  # the entries that it has not mentioned so far
        self._libraries: list[ModuleType] = []
        try:
            self._explore()
        except Unrepeatable as error:
            self.obstacle = str(error)
        self.num_tensors = len(self._tensors)
        del self._pending, self._visited, self._unnamed, self._libraries

    def tensors(self) -> list[Tensor] | None:
        """The tensors that are now in the surroundings. None if anything else has changed."""
        items, attributes = self._items, self._attributes
        try:
            is_unchanged = (
                all(map(is_, map(getitem, items.holders, items.keys), items.found))
                and all(map(is_, map(getattr, attributes.holders, attributes.keys), attributes.found))
                and list(map(len, self._sized)) == self._sizes
                and not (self._arrays and any(array.tobytes() != content for array, content in self._arrays))
            )
            tensors = [fetch() for fetch in self._tensors] if self._tensors else []
        except (LookupError, AttributeError, ValueError):  # a place has gone
            return None
        return tensors if is_unchanged and not (tensors and any(not isinstance(t, Tensor) for t in tensors)) else None

    def are_reached_by(self, writes: DeferredWrites) -> bool:
        is_named = not writes.names.isdisjoint(self._named | self._keys)
        return (
            is_named
            or not writes.objects.isdisjoint(map(id, self._sized))
            or bool(writes.may_reach_arrays and self._arrays)
        )

    def add(self, *items: object) -> None:
        self._pending.extend(items)

    def watch_attributes(self, holder: object, *names: str) -> None:
        for name in names:
            self._watch(self._attributes, holder, name)

    def _watch(self, places: _Places, holder: Any, key: Any) -> None:
        found = places.get(holder, key)
        self._keys.add(key)
        if isinstance(found, Tensor):
            self._tensors.append(partial(places.get, holder, key))
        else:
            places.holders.append(holder)
            places.keys.append(key)
            places.found.append(found)
            self._pending.append(found)
        if len(places.found) + len(self._tensors) > MOST_PLACES:
            raise Unrepeatable("can reach too many objects to check them in each call")

    def _watch_size(self, container: Collection[Any]) -> None:
        self._sized.append(container)
        self._sizes.append(len(container))

    def _explore(self) -> None:
        while self._pending:
            while self._pending:
                item = self._pending.popleft()
                if not isinstance(item, _FIXED) and id(item) not in self._visited:
                    self._visited[id(item)] = item
                    self._visit(item)
            is_everything = not self._named.isdisjoint(_LOOK_AT_ALL)
            for entries, left in self._unnamed:
                for name in sorted(left if is_everything else left & self._named):
                    left.remove(name)
                    self._watch(self._items, entries, name)
            for library in self._libraries:
                if impure := self._named & IMPURE_MEMBERS & vars(library).keys():
                    raise Unrepeatable(f"uses `{library.__name__}.{min(impure)}`, whose results can change")
                self.add(*(part for part in map(vars(library).get, self._named) if _is_new_module(part, self._visited)))

    def _visit(self, item: Any) -> None:
        if self._subject.look_into(item, self) or is_published(item):
            return
        if isinstance(item, Tensor):
            self._tensors.append(lambda: item)
        elif isinstance(item, np.ndarray):
            self._visit_array(item)
        elif isinstance(item, ModuleType | type | FunctionType | BuiltinFunctionType):
            self._visit_code(item)
        elif parts := _WRAPPERS.get(type(item)):
            self.add(*(getattr(item, part) for part in parts))
        else:
            is_container = self._visit_entries(item)
            if not self._visit_attributes(item) and not is_container and type(item) is not object:
                raise Unrepeatable(f"uses a {type(item).__name__}, whose state cannot be watched")

    def _visit_array(self, array: np.ndarray) -> None:
        if array.nbytes + sum(len(content) for _, content in self._arrays) > MOST_BYTES:
            raise Unrepeatable("can reach NumPy arrays too large to compare in each call")
        self._arrays.append((array, array.tobytes()))
        self.add(*(array.flat if array.dtype == object else ()))

    def _visit_entries(self, item: Any) -> bool:
        if isinstance(item, tuple | frozenset):
            self.add(*item)
        elif isinstance(item, dict | list | deque):
            self._watch_size(item)
            self.add(*(item if isinstance(item, dict) else ()))
            for key in list(item) if isinstance(item, dict) else range(len(item)):
                self._watch(self._items, item, key)
        elif isinstance(item, set):
            self._watch_size(item)
            self.add(*item)
            for member in item:
                self._watch(self._attributes, _Membership(item, member), "holds")
        else:
            return False
        return True

    def _visit_attributes(self, item: Any) -> bool:
        """Of a user's object, only those that the code names. A library's code may read any."""
        kinds = type(item).__mro__
        for kind in kinds:
            if ("methods", id(kind)) not in self._visited:
                self._visited["methods", id(kind)] = kind
                self._visit_code(kind, is_built=False)
        slots = [name for kind in kinds if "__slots__" in vars(kind) for name in _slots(kind) if hasattr(item, name)]
        self.watch_attributes(item, *slots)
        if not hasattr(item, "__dict__"):
            return bool(slots)
        entries, is_module = vars(item), isinstance(item, torch.nn.Module)
        is_called = is_module and not self._subject.is_part_of(item)
        self.add(type(item).forward if is_called else None)
        if not {kind for kind in kinds if is_pure(kind)} <= {object, torch.nn.Module}:
            return self._visit_entries(entries)
        for part in (entries, *(entries[name] for name in _MODULE_PARTS if is_module)):
            self._visited[id(part)] = part
            self._watch_size(part)
            self._unnamed.append((part, set(part)))
        self.add(*(hooks for name, hooks in entries.items() if is_called and name.endswith("_hooks")))
        return True

    def _visit_code(self, item: Any, is_built: bool = True) -> None:
        """A class that `is_built` is itself in reach, and not only its instances."""
        home = item.__name__ if isinstance(item, ModuleType) else home_of(item)
        if isinstance(item, BuiltinFunctionType) and not isinstance(item.__self__, ModuleType | None):
            self.add(item.__self__)  # a method of an object written in C
        elif is_pure(item):
            self._libraries += [item] if isinstance(item, ModuleType) else []
        elif home.partition(".")[0] in sys.stdlib_module_names | PURE_PACKAGES or isinstance(item, BuiltinFunctionType):
            raise Unrepeatable(f"uses `{item.__name__}`, whose results can change")
        elif isinstance(item, FunctionType):
            self.watch_attributes(item, "__code__")
            self._read_code(item.__code__, item.__globals__)
            self._unnamed.append((vars(item), set(vars(item))))
        else:
            entries = vars(item)
            self._unnamed.append((entries, {name for name in entries if not name.startswith("__")}))
            for name in entries if isinstance(item, type) else ():
                if name.startswith("__") and callable(entries[name]) and (is_built or name not in _BUILDERS):
                    self._watch(self._items, entries, name)
        if isinstance(item, FunctionType):  # a library's wrapper may hold the user's function
            self.add(item.__defaults__, item.__kwdefaults__)
            for cell in item.__closure__ or ():
                with suppress(ValueError):  # it is empty
                    self.watch_attributes(cell, "cell_contents")

    def _read_code(self, code: CodeType, names: dict[str, Any]) -> None:
        for instruction in _instructions(code):
            operation, name = instruction.opname, instruction.argval
            if operation in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL") and name in names:
                self._watch(self._items, names, name)
            elif operation == "STORE_GLOBAL" or (operation == "LOAD_GLOBAL" and name in IMPURE_BUILTINS):
                raise Unrepeatable(f"uses `{name}`, which has effects of its own")
            elif operation == "IMPORT_NAME":
                if name not in sys.modules:
                    raise Unrepeatable(f"imports `{name}`")
                self.add(sys.modules[name], sys.modules[name.partition(".")[0]])
            elif operation == "MATCH_CLASS":
                self._named.add("getattr")
            if isinstance(name, str) and (name in _LOOK_AT_ALL or operation.endswith(_NAME_ATTRIBUTES)):
                self._named.add(name)


class _Membership:
    def __init__(self, members: set[Any], member: object) -> None:
        self.members, self.member = members, member

    @property
    def holds(self) -> bool:
        return self.member in self.members


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _slots(kind: type) -> list[str]:
    return [name for name, member in vars(kind).items() if isinstance(member, MemberDescriptorType)]


def _is_new_module(item: object, visited: Collection[Hashable]) -> bool:
    return isinstance(item, ModuleType) and id(item) not in visited and is_pure(item)
