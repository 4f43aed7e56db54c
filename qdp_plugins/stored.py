"""Opens pickles of release 0.1.0, which name that release's internal classes.

A public class that held such objects inherits from `Reopens`, and its `__setstate__` takes its arguments out of the old
state. The rest is thrown away. Newer pickles hold only public arguments and weights, so this list never grows.
"""

import sys
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, Self

# A class that still has one of these names in that module is handed the old fields. If it can no longer take them,
# rename it or its module, and `Remains` will stand in. Old options also name `encodings.options.FrozenMapping`, which
# has to stay.
_OLD_CLASSES = {
    "core.planner": "Plan",
    "encodings.encoding": "Encoding",
    "encodings.features": "_ShiftedProduct",
    "layers.angles": "Angle Slot",
    "layers.bits": "Affine",
    "layers.fused": "Block Spin Stage",
    "layers.kinds": "Flip Gate Load Local Permute Phase Term Word",
    "qiskit.readout.expectations": "Observables",
    "qiskit.translation.constants": "Constant",
    "qiskit.translation.layout": "Roles",
}


class Remains(tuple[Any, ...]):
    """An object of a class that is gone: a tuple of what it was built from, with the attributes that it had."""

    def __new__(cls, *fields: Any) -> Self:
        return super().__new__(cls, fields)

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


class Reopens:
    """Pickle makes an empty object before it reads the object's state, so that is when the old names must exist."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        if not arguments and not keywords:
            admit_old_names()
        return super().__new__(cls)


def admit_old_names() -> None:
    _admit("qdp_plugins.qiskit" in sys.modules)


@cache
def _admit(with_qiskit: bool) -> None:
    for place, names in _OLD_CLASSES.items():
        path = f"qdp_plugins.{place}"
        if place.startswith("qiskit.") and not with_qiskit:
            continue
        try:
            module = import_module(path)
        except ModuleNotFoundError:
            module = sys.modules[path] = ModuleType(path)
        for name in names.split():
            vars(module).setdefault(name, Remains)
