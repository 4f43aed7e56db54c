"""The name of a QdpStatePrep, which is all that QPY keeps of its class and options.

Saved files hold these names, so every release must go on reading them. docs/qiskit.md gives the format.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from qdp_plugins.encodings import CATALOGUE


class _Spelling(NamedTuple):
    kind: Any  # values of any other type cannot be spelled
    write: Callable[[Any], str]
    read: Callable[[str], Any]


_SPELLINGS = {
    "alpha": _Spelling(
        int | float,
        lambda value: repr(float(value)).translate(str.maketrans(".-", "pm", "+")),
        lambda text: float(text.translate(str.maketrans("pm", ".-"))),
    ),
    "entanglement": _Spelling(str, str, str),
    "n_repeats": _Spelling(int, str, int),
    "paulis": _Spelling(tuple, lambda labels: "_".join(labels).lower(), lambda text: text.upper().split("_")),
    "reps": _Spelling(int, str, int),
    "rotation": _Spelling(str, str.lower, str.upper),
}
_WORDS = "[a-z0-9]+(?:_[a-z0-9]+)*"
_OPTION = re.compile(f"({'|'.join(_SPELLINGS)})_({_WORDS})")


class Meaning(NamedTuple):
    encoding: str
    options: dict[str, Any]
    inverted: bool


def can_spell(option: str, value: Any) -> bool:
    return option in _SPELLINGS and isinstance(value, _SPELLINGS[option].kind) and value != ()


def write_name(encoding: str, options: Mapping[str, Any], digest: str | None, inverted: bool) -> str:
    """The digest stands for whatever else tells this gate from others with the same parameters."""
    parts = [f"qdp_{encoding.replace('-', '_')}"]
    parts += [f"{key}_{_SPELLINGS[key].write(options[key])}" for key in sorted(options) if can_spell(key, options[key])]
    return "__".join([*parts, f"id_{digest}"] if digest else parts) + "_dg" * inverted


def read_name(name: str) -> Meaning | None:
    """None unless the name says everything about its gate but the width and the features."""
    head, *parts = name.removesuffix("_dg").split("__")
    encoding = head.removeprefix("qdp_").replace("_", "-")
    found = [match.groups() for match in map(_OPTION.fullmatch, parts) if match]
    if not head.startswith("qdp_") or encoding not in CATALOGUE or len(found) < len(parts):
        return None
    try:
        return Meaning(encoding, {key: _SPELLINGS[key].read(text) for key, text in found}, name.endswith("_dg"))
    except ValueError:
        return None
