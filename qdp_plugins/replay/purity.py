"""Which libraries' code is trusted to give the same results for the same arguments, without being looked into."""

import sys
from types import FunctionType, ModuleType
from typing import Any

# Their functions depend on their arguments alone, but for those with the names below.
PURE_PACKAGES = {
    *("pennylane", "torch", "numpy", "scipy", "networkx", "autoray", "autograd", "qdp_plugins", "builtins", "math"),
    *("cmath", "itertools", "functools", "_functools", "operator", "_operator", "collections", "copy", "numbers"),
    *("dataclasses", "enum", "abc", "typing", "types", "argparse", "fractions", "string"),
}
IMPURE_BUILTINS = {"print", "open", "input", "eval", "exec", "globals", "breakpoint", "__import__"}
IMPURE_MEMBERS = {"random", "stats", "manual_seed", "seed", "load", "loadtxt", "genfromtxt", "fromfile", "save"}


def home_of(item: Any) -> str:
    """The module that defines it. A wrapper's `__module__` is that of what it wraps."""
    home = item.__globals__.get("__name__") if isinstance(item, FunctionType) else getattr(item, "__module__", None)
    return home if isinstance(home, str) else ""


def is_pure(item: Any) -> bool:
    path = (item.__name__ if isinstance(item, ModuleType) else home_of(item)).split(".")
    return path[0] in PURE_PACKAGES and IMPURE_MEMBERS.isdisjoint([*path, getattr(item, "__name__", "")])


def is_published(item: Any) -> bool:
    """Whether it is a pure library's own function, class or transform."""
    if isinstance(item, ModuleType) or not callable(item) or not is_pure(item):
        return False
    return getattr(sys.modules.get(home_of(item)), getattr(item, "__name__", ""), None) is item
