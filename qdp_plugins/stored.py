"""Opens pickles of release 0.1.0, which name that release's internal classes.

A public class that held such objects inherits from `Reopens`, and its `__setstate__` takes its arguments out of the old
state. The rest is thrown away. Newer pickles hold only public arguments and weights, so this list never grows.
"""

import sys
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np

# A class that still has one of these names in that module is handed the old fields. If it can no longer take them,
# rename it or its module, and `Remains` will stand in. Old options also name `encodings.options.FrozenMapping`, which
# has to stay.
_OLD_NAMES = {
    "core.planner": "Plan",
    "data.cleaning": "Cleaner",
    "data.dataset": "Dataset",
    "data.formats": "_read",
    "data.formats.arrays": "_Layout _held _map_npy _map_pt _stream_npz",
    "data.formats.arrow": "_held_batches _ipc_batches _parquet_batches _pieces",
    "data.formats.text": "_File",
    "data.table": "Cells Column Part Table",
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

    def read(self) -> None:
        """A loader held the bound methods `read` and `pieces`."""

    pieces = read


class Reopens:
    """Pickle makes an empty object before it reads the object's state, so that is when the old names must exist."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        if not arguments and not keywords:
            admit_old_names()
        return super().__new__(cls)


def admit_old_names() -> None:
    """Those of the core, and those of each optional part that is in use."""
    _admit(tuple(f"{part}." for part in ("qiskit", "data") if f"qdp_plugins.{part}" not in sys.modules))


@cache
def _admit(unused_parts: tuple[str, ...]) -> None:
    for place, names in _OLD_NAMES.items():
        path = f"qdp_plugins.{place}"
        if place.startswith(unused_parts):
            continue
        try:
            module = import_module(path)
        except ModuleNotFoundError as error:
            if not str(error.name).startswith("qdp_plugins."):  # an extra is missing, and not our module
                continue
            module = sys.modules[path] = ModuleType(path)
        for name in names.split():
            vars(module).setdefault(name, Remains)


def loader_state(state: dict[str, Any]) -> dict[str, Any]:
    """A StateLoader of 0.1.0 kept its readers and not its arguments, so these are worked out from the readers."""
    if "_source" in state:
        return state
    dataset = state["dataset"]
    _, _, nulls, fill_value, _ = dataset.cleaner
    tables = [_old_table(dataset, k, read) for k, (_, _, read) in dict(dataset.parts).items()]
    return {name: value for name, value in state.items() if name != "dataset"} | {
        "_source": dataset.files or (tables[0].data if tables else np.empty((0, dataset.width))),
        "_columns": _column_keys(tables) if tables else None,
        "_exclude": [],
        "_label": _label_key(tables) if tables and dataset.given_labels is None else dataset.given_labels,
        "_reading": {"nulls": nulls, "fill_value": fill_value, **_text_options(tables)},
    }


class _OldTable(NamedTuple):
    """How a loader of 0.1.0 read one file, or its data in memory."""

    features: dict[int, Any]  # by position: (name, dtype, width, sample, is_index)
    label_name: str | None
    label_position: int | None
    data: Any = None  # if in memory
    is_matrix: bool = False  # one array taken whole, in which a position would mean a column
    text_options: dict[str, Any] | None = None


def _old_table(dataset: Any, number: int, read: Any) -> _OldTable:
    """`read` is a `partial` of `arrow._pieces`, `_File.pieces` or `_Layout.read`. A file's is wrapped once more."""
    title, features, label, _ = dataset.tables[number]
    names, label_name = [column[0] for column in features.values()], label and label[0]
    read = read.args[2][2] if dataset.files else read
    if not hasattr(read.func, "__self__"):
        batches, _, _, placed_label, _ = read.args
        data = None if dataset.files else import_module("pyarrow").Table.from_batches(batches.args[0])
        return _OldTable(features, label_name, placed_label and placed_label[0], data)
    if len(read.args) > 2:
        (_, text_encoding, skipped, delimiter, _, _), (_, _, position, _, decimal) = read.func.__self__, read.args
        header_lines = 0 if names[0] is None else 1 + "".join([*names, label_name or ""]).count("\n")
        options = {"text_encoding": text_encoding, "delimiter": delimiter, "decimal": decimal}
        options |= {"header": header_lines > 0, "skip_lines": skipped - header_lines}
        return _OldTable(features, label_name, position, text_options=options)
    load, as_row, is_inside, _, position = read.func.__self__
    data = None if dataset.files else _held_arrays(title, load.args[0])
    is_alone = (list(features), names, position) == ([0], [None], None) and not isinstance(data, tuple)
    return _OldTable(features, label_name, position, data, is_matrix=not is_inside and (as_row or is_alone))


def _held_arrays(title: str, members: list[tuple[str | None, Any]]) -> Any:
    names, arrays = zip(*members)
    if title == "The data frame":
        return import_module("pandas").DataFrame(dict(enumerate(arrays))).set_axis(list(names), axis=1)
    return dict(members) if names[0] is not None else arrays[0] if len(arrays) == 1 else arrays


def _column_keys(tables: list[_OldTable]) -> list[str | slice] | None:
    """Positions where they serve, since names can repeat. They are slices, since a name can be a number."""
    if any(table.is_matrix for table in tables):
        return None if len(tables) == 1 else [slice(None)]
    are_alike = all(table.features.keys() == tables[0].features.keys() for table in tables)
    keys: list[str | slice] = []
    for k, (name, _, width, _, is_index) in tables[0].features.items():
        slices_skip_it = is_index or name == tables[0].label_name or str(name).startswith(("Unnamed: 0", "__index"))
        by_name = name is not None and (slices_skip_it or width > 1 or not are_alike)
        keys.append(name if by_name else slice(k, k + 1))
    return keys


def _label_key(tables: list[_OldTable]) -> str | int | None:
    names = {(table.label_name or "").casefold() for table in tables}
    return tables[0].label_name if len(names) == 1 and all(names) else tables[0].label_position


def _text_options(tables: list[_OldTable]) -> dict[str, Any]:
    """Where the files differ, a setting was detected, and will be again. Skipped lines differ by blank ones."""
    found = [table.text_options for table in tables if table.text_options]
    values = {name: {options[name] for options in found} for name in (found[0] if found else ())}
    return {name: min(seen) for name, seen in values.items() if len(seen) == 1 or name == "skip_lines"}
