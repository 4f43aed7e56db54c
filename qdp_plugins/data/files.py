"""Which files a source stands for, on this machine or behind an fsspec URL, and how to open one."""

import errno
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import fsspec
from fsspec.compression import compr
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from qdp_plugins.data.table import PIECE_BYTES, SAMPLE_ROWS, DataError
from qdp_plugins.encodings.options import one_of
from qdp_plugins.urls import is_url, without_credentials

_EXTENSIONS = """parquet pq, arrow feather ipc, csv tsv txt data, arff, excel xlsx xlsm xlsb xls ods, npy, npz,
    torch pt pth, hdf5 h5, idx, libsvm svm svmlight, tensorproto pb"""  # of each format, after its own name
FORMATS = {extension: group.split()[0] for group in _EXTENSIONS.split(",") for extension in group.split()}
NAME_A_FORMAT = f"Pass format='csv', or another of: {', '.join(dict.fromkeys(FORMATS.values()))}."
CODECS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
SEQUENTIAL = ("csv", "arff", "idx", "libsvm")  # read from front to back, so they may be packed
HIDDEN = (".", "_", "~$")  # names that start so are the bookkeeping of Spark, Jupyter, macOS or Excel
_PACKED = re.compile(r"\.(bz2|gz|gzip|lz4|snappy|xz|zip|zst)$", re.IGNORECASE)
_OTHER_DATA = re.compile(r"\.(jsonl|ndjson|orc|avro|tfrecords?)$")
_NOTES = re.compile(r"(?i)\.(json|md|names|py|ipynb|ya?ml|toml|log)$|(^|/)(readme|licen[cs]e|requirements)[^/]*$")
_NUMBER = rb'"?[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"?'
_ROW = re.compile(rb"(^|[,;|\t] *)%s *($|[,;|\t])|^\S+ +%s +%s|^%s +\S+$" % ((_NUMBER,) * 4))


class File(NamedTuple):
    name: str  # for messages: it holds no credentials
    home: fsspec.AbstractFileSystem
    path: str
    has_credentials: bool
    is_local: bool
    format: str = ""

    @property
    def system(self) -> fsspec.AbstractFileSystem:
        return copy(self.home) if self.home.async_impl else self.home  # those refuse a fork; fsspec caches by process

    @property
    def codec(self) -> str | None:
        return CODECS.get(Path(self.name).suffix.lower()) if self.format in SEQUENTIAL else None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        opener: Callable[..., IO[bytes]] = open if self.is_local else partial(self.system.open, block_size=PIECE_BYTES)
        if isinstance(self.system, MemoryFileSystem):  # its own handles all share one position
            opener = partial(fsspec.spec.AbstractBufferedFile, self.system, block_size=PIECE_BYTES)
        with opener(self.path, "rb") as packed, compr[self.codec](packed, mode="rb") as stream:
            yield stream

    def path_or_stream(self) -> AbstractContextManager[str | IO[bytes]]:
        """For libraries that read faster from a path."""
        return nullcontext(self.path) if self.is_local else self.open()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Libraries fail with errors of every class. A remote one's may quote credentials, so it is never chained."""
        try:
            yield
        except (DataError, MemoryError, ImportError) as error:
            raise error from error.__cause__ if self.is_local else None
        except (FileNotFoundError, PermissionError) as error:
            code = errno.EACCES if isinstance(error, PermissionError) else errno.ENOENT
            raise OSError(code, os.strerror(code), self.name) from None
        except Exception as error:
            words = "" if self.has_credentials else without_credentials(str(error))
            cause = re.split(r"\.\s|\n", words)[0].rstrip(".") or type(error).__name__
            is_damaged = self.format and not isinstance(error, ConnectionError | TimeoutError)
            problem = f"is cut short, damaged or not in {self.format} format" if is_damaged else "cannot be read"
            raise DataError(f"{self.name} {problem}: {cause}.") from error if self.is_local else None


def find_files(source: Any, format: str | None = None) -> list[File]:
    """The files that a path, a URL or a list of those stands for. Empty for data in memory."""
    format = None if format is None else FORMATS[one_of("format", str(format).lower().lstrip("."), FORMATS)]
    places = source if isinstance(source, list | tuple) else [source]
    if not places:
        raise DataError("The source is an empty list. Pass at least one file or row.")
    if not all(isinstance(place, str | os.PathLike) for place in places):
        return []
    return [file for place in places for file in _files_at(str(place) if is_url(place) else Path(place), format)]


def format_of(name: str) -> str | None:
    """By the extension. MNIST's files have none, and end in idx3-ubyte or the like."""
    unpacked = re.sub(r"[-.]idx\d-[a-z]+$", ".idx", _PACKED.sub("", name).lower())
    format = FORMATS.get(Path(unpacked).suffix[1:])
    return format if not _PACKED.search(name) or (format in SEQUENTIAL and name.lower().endswith((*CODECS,))) else None


def _files_at(place: str | Path, format: str | None) -> list[File]:
    name = without_credentials(path := str(place.expanduser()) if isinstance(place, Path) else place)
    top = File(name, LocalFileSystem(), os.path.abspath(path), has_credentials=name != path, is_local=not is_url(path))
    with top.reading():
        if isinstance(place, str):
            system, path = fsspec.url_to_fs(place)
            top = top._replace(home=system, path=path, is_local=isinstance(system, LocalFileSystem))
        kind = top.system.info(top.path)["type"]
        if kind == "directory":
            return _data_among(top, list(_walk(top, set())), format)
    if kind != "file" or not (format := format or format_of(name)):
        raise DataError(f"{name} is not a regular file of a known format. {NAME_A_FORMAT}")
    return [top._replace(format=format)]


def _walk(folder: File, seen: set[str]) -> Iterator[File]:
    """Visits each folder once. fsspec's own walk would pass over linked and unreadable ones without a word."""
    seen.add(os.path.realpath(folder.path))
    for path in sorted(folder.system.ls(folder.path, detail=False)):
        entry = folder._replace(name=f"{folder.name.rstrip('/')}/{Path(path).name}".removeprefix("./"), path=path)
        if Path(path).name == "_delta_log":
            raise DataError(f"{folder.name} is a Delta table, whose files keep deleted rows. Export it to Parquet.")
        if not Path(path).name.startswith(HIDDEN) and not (entry.system.isdir(path) and os.path.realpath(path) in seen):
            yield from _walk(entry, seen) if entry.system.isdir(path) else [entry]


def _data_among(folder: File, found: list[File], format: str | None) -> list[File]:
    """All the rows, once each, or a refusal. `format` picks its own files, or else those of no known format."""
    found.sort(key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(40), file.name))  # 2 before 10
    names = {file.name for file in found}
    found = [file for file in found if not (_PACKED.search(file.name) and _PACKED.sub("", file.name) in names)]
    found = [file._replace(format=format_of(file.name) or "") for file in found]
    files = [file for file in found if file.format and format in (None, file.format)]
    files = [file for file in files if not file.name.lower().endswith(".txt") or _holds_rows(file)] or files
    exported = {os.path.splitext(file.name)[0] for file in files if file.format != "excel"}
    files = [file for file in files if file.format != "excel" or os.path.splitext(file.name)[0] not in exported]
    others = [file for file in found if not file.format]
    if format:
        files = files or [file._replace(format=format) for file in others]
    elif stray := next(filter(_holds_rows, others), None):
        raise DataError(f"{stray.name} holds data in no known format. Unpack it, or name the files. {NAME_A_FORMAT}")
    if not files:
        raise DataError(f"{folder.name} holds no data files. Their names end in one of: .{', .'.join(FORMATS)}.")
    stems: dict[str, File] = {}
    for file in filter(lambda file: format_of(file.name), files):
        if (twin := stems.setdefault(os.path.splitext(_PACKED.sub("", file.name))[0], file)) != file:
            raise DataError(f"{twin.name} and {Path(file.name).name} may hold the same rows. Name the files to read.")
    return files


def _holds_rows(file: File) -> bool:
    """Tells data from notes: by its name, or by numbers in cells of their own in the lines below any title."""
    if _OTHER_DATA.search(file.name) or (format_of(_PACKED.sub("", file.name)) and not file.format):
        return True
    if _NOTES.search(file.name):
        return False
    with file._replace(format="csv").open() as stream:
        lines = [line.strip() for line in stream.read(1 << 16).replace(b"\0", b"").splitlines() if line.strip()]
    lines = lines[:SAMPLE_ROWS][-4:]
    rows = [line for line in lines if min(line) >= ord("\t") and _ROW.search(line[:500])]
    return 2 * len(rows) >= len(lines) > 0
