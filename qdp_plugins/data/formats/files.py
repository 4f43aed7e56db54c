"""Which files a source stands for, and what their names and folders say."""

import errno
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from qdp_plugins.data.table import DataError

READERS = {  # extension: module and function
    **dict.fromkeys((".parquet", ".pq"), ("arrow", "open_parquet")),
    **dict.fromkeys((".arrow", ".feather", ".ipc"), ("arrow", "open_ipc")),
    **dict.fromkeys((".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz"), ("text", "open_text")),
    ".npy": ("arrays", "open_npy"),
    ".npz": ("arrays", "open_npz"),
    **dict.fromkeys((".pt", ".pth"), ("arrays", "open_pt")),
}
PACKED = (".bz2", ".gz", ".gzip", ".lz4", ".snappy", ".xz", ".zip", ".zst")


def find_files(source: Any) -> list[Path]:
    """The files that a path or a list of paths stands for. Empty for data in memory."""
    paths = source if isinstance(source, list | tuple) else [source]
    if not paths:
        raise DataError("The source is an empty list. Pass at least one file or row.")
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        return []
    return [file for path in paths for file in _files_at(Path(path).expanduser())]


def partition_value(path: Path, key: Any) -> str | None:
    """What a folder named key=value says of the file's rows, as Spark and pandas write them. A null is empty."""
    for folder in path.absolute().parents:
        name, equals, value = map(unquote, folder.name.partition("="))
        if equals and isinstance(key, str) and name.casefold() == key.casefold():
            return "" if value == "__HIVE_DEFAULT_PARTITION__" else value
    return None


def _files_at(path: Path) -> list[Path]:
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, "No such file or folder", str(path))
    if not path.is_dir():
        if extension(path) not in READERS or not path.is_file():
            raise DataError(f"{path} is not a file of a known format. Use one of: {', '.join(READERS)}.")
        return [path]
    found = list(_walk(path, set()))
    files = sorted((file for file in found if extension(file) in READERS), key=_natural)
    if packed := next(filter(_is_still_packed, found), None):
        raise DataError(f"{packed} holds data that cannot be read as it is. Unpack it, or name the files to read.")
    if not files:
        raise DataError(f"{path} holds no data files. Their names end in one of: {', '.join(READERS)}.")
    files = [file for file in files if extension(file) != ".txt"] or files  # beside other data, those are notes
    stems: dict[str, Path] = {}
    for file in files:
        if (twin := stems.setdefault(str(file)[: -len(extension(file))], file)) != file:
            raise DataError(f"{twin} and {file.name} may hold the same rows. Name the files to read, not the folder.")
    return files


def _is_still_packed(file: Path) -> bool:
    if file.suffix.lower() not in PACKED or extension(file) in READERS:
        return False
    unpacked = file.with_suffix("")
    return extension(unpacked) in READERS and not unpacked.exists()


def is_hidden(name: str) -> bool:
    """Such names are the bookkeeping of Spark, Jupyter or macOS."""
    return name[0] in "._"


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Visits each folder once. Path.rglob would pass over linked and unreadable ones without a word."""
    if (folder / "_delta_log").is_dir():
        raise DataError(f"{folder} is a Delta table, whose files also hold old and deleted rows. Export it to Parquet.")
    seen.add(folder.resolve())
    for path in sorted(path for path in folder.iterdir() if not is_hidden(path.name)):
        if not path.is_dir():
            yield path
        elif path.resolve() not in seen:
            yield from _walk(path, seen)


def extension(path: Path) -> str:
    return "".join(path.suffixes[-2:]).lower() if path.suffix.lower() == ".gz" else path.suffix.lower()


def _natural(path: Path) -> list[Any]:
    """Puts part-2 before part-10."""
    return [int(text) if k % 2 else text for k, text in enumerate(re.split(r"(\d+)", str(path)))]
