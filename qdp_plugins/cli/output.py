"""Output files that appear whole or not at all, and never in place of something that should be kept."""

import errno
import io
import os
import shutil
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from secrets import token_hex
from typing import IO

import numpy as np

from qdp_plugins.data.files import HIDDEN, find_files
from qdp_plugins.data.table import TEXT
from qdp_plugins.urls import is_url, without_credentials


def output_paths(arguments: Namespace, result: str, inputs: Sequence[str]) -> list[Path]:
    """Where the result goes and, with a label, the labels. Refuses at once what could not be written later."""
    if arguments.output and is_url(arguments.output):
        raise ValueError("The output must be a file on this machine, got a URL. Write it here, and copy it there.")
    path = Path(arguments.output or f"{Path(without_credentials(inputs[0])).resolve().stem}.{result}.npy")
    if path.suffix.lower() != ".npy":
        raise ValueError(f"The output is a NumPy file, so its name must end in .npy, got {str(path)!r}.")
    labels = path.with_suffix(".labels.npy")
    paths = [path] if arguments.label is None else [path, labels]
    local = [Path(place.removeprefix("file://")).expanduser() for place in inputs]
    sources = [file.path for file in find_files(inputs, arguments.format) if file.is_local]
    sources += filter(os.path.isfile, [arguments.label or ""])
    for path in paths:
        if not path.resolve().parent.is_dir():
            raise FileNotFoundError(errno.ENOENT, "No such folder", str(path.resolve().parent))
        if path.exists() and any(map(path.samefile, sources)):
            raise ValueError(f"{path} is an input, which is never replaced. Choose another --output.")
        for folder in local:
            is_inside = path.resolve().is_relative_to(folder.resolve())
            if is_inside and not any(
                part.startswith(HIDDEN) for part in path.resolve().relative_to(folder.resolve()).parts
            ):
                raise ValueError(f"{path} would become part of the input {folder}. Choose an --output outside it.")
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is not a regular file. Choose another --output.")
        if os.path.lexists(path) and not arguments.force:
            raise _exists(path)
    if arguments.label is None and labels.exists():
        raise ValueError(f"{labels} would pass for the new rows' labels. Remove it, or pass --label and --force.")
    return paths


def npy_header(shape: tuple[int, ...], dtype: np.dtype) -> bytes:
    header = io.BytesIO()
    fields = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


def require_disk(path: Path, size: int) -> None:
    free = shutil.disk_usage(path.resolve().parent).free
    if size > free:
        raise ValueError(
            f"{path} needs {size / 2**30:,.2f} GiB of disk, and {free / 2**30:,.2f} GiB is free. "
            "Write to another disk, or use fewer rows or --dtype complex64."
        )


def write_labels(file: IO[bytes], batches: Sequence[np.ndarray]) -> None:
    labels = np.concatenate(batches)
    np.save(file, labels.astype(str) if labels.dtype == TEXT else labels, allow_pickle=False)


@contextmanager
def whole_or_nothing(paths: Sequence[Path], replace: bool) -> Iterator[list[IO[bytes]]]:
    """Yields a hidden file beside each path. They take the paths' names only if the block ends well."""
    finals = [path.resolve() for path in paths]  # through a link, as any other write would go
    drafts = [final.with_name(f".{final.name:.40}.{token_hex(4)}.part") for final in finals]
    made: list[Path] = []
    try:
        with ExitStack() as stack:
            files: list[IO[bytes]] = [stack.enter_context(draft.open("xb+")) for draft in drafts]
            yield files
            for file in files:
                file.flush()
                os.fsync(file.fileno())
        for draft, final in zip(drafts, finals):
            if replace and final.exists():
                shutil.copymode(final, draft)
                draft.replace(final)
            else:
                _rename_to_new(draft, final)
                made.append(final)
        made.clear()
    except OSError as error:
        if error.errno is None or (error.filename and Path(error.filename) not in drafts):
            raise
        raise OSError(error.errno, error.strerror, str(paths[0])) from error
    finally:
        for path in (*drafts, *made):
            path.unlink(missing_ok=True)


def _rename_to_new(draft: Path, final: Path) -> None:
    """A link fails if another program has taken the name meanwhile. Some file systems have no links."""
    try:
        os.link(draft, final)
    except OSError:
        if os.path.lexists(final):
            raise _exists(final) from None
        draft.rename(final)


def _exists(path: Path) -> ValueError:
    return ValueError(f"{path} exists. Pass --force to replace it, or choose another --output.")
