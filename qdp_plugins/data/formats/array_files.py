"""Files of arrays: NumPy's, torch's, MNIST's idx, HDF5, TensorProto and libsvm."""

import io
import math
import pickle
import re
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import IO, Any

import numpy as np
import torch
from numpy.lib import format as npy

from qdp_plugins.data.columns import choose
from qdp_plugins.data.files import File
from qdp_plugins.data.formats.arrays import Members, members_of, open_arrays
from qdp_plugins.data.table import Column, DataError, Request, Table
from qdp_plugins.extras import require
from qdp_plugins.runtime import memory

IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
PROTO_TYPES = {1: "f4", 2: "f8", 3: "i4", 4: "u1", 5: "i2", 6: "i1", 8: "c8", 9: "i8", 10: "?", 17: "u2", 18: "c16"}


def open_in_slices(file: File, request: Request) -> Table:
    """The formats whose arrays give some of their rows without reading all."""
    load = partial({"npy": _numpy, "npz": _numpy, "idx": _idx, "hdf5": _hdf5, "torch": _torch}[file.format], file)
    # Where seeking means reading, the file is one part. One that is slow to open gets long parts.
    is_slow_to_open = file.format == "hdf5" or not file.is_local
    is_whole = file.format == "npz" or file.codec or (file.format == "torch" and not file.is_local)
    return open_arrays(file.name, load, request, part_pieces=1 << 40 if is_whole else 16 if is_slow_to_open else 1)


def open_tensorproto(file: File, request: Request) -> Table:
    require("tensorboardX", "tensorproto")
    from tensorboardX.proto.tensor_pb2 import TensorProto

    with file.open() as stream:
        tensor = TensorProto.FromString(stream.read())
    if tensor.dtype not in PROTO_TYPES:
        raise DataError(f"{file.name} holds no TensorProto of integers, or of single or double precision numbers.")
    dtype = np.dtype("<" + PROTO_TYPES[tensor.dtype])
    values = np.frombuffer(tensor.tensor_content, dtype)
    for field, listed in tensor.ListFields():
        if field.name.endswith("_val"):  # a complex number takes two entries
            values = np.array(listed, values.real.dtype).view(dtype)
    return open_arrays(file.name, [(None, values.reshape([axis.size for axis in tensor.tensor_shape.dim]))], request)


def open_libsvm(file: File, request: Request) -> Table:
    """The label is column 0, as in the file. Lines leave out zeros, so `columns` may reach past the last index."""
    matrix, labels = _libsvm(file)
    indices = request.libsvm_indices or range(int(matrix.indices.all()), matrix.shape[1])
    stops = [key.stop if isinstance(key, slice) else str(key).partition(":")[2] for key in request.columns or ()]
    width = max([len(indices), *(int(stop) - 1 for stop in stops if re.fullmatch(r"\d+", str(stop)))])
    memory.require(256 * width, torch.device("cpu"), f"Reading {width:,} features of {file.name}", "Use fewer.")
    matrix.resize(len(labels), indices.start + width)
    labels = labels.astype(np.int64) if (abs(labels) < 2**53).all() and (labels % 1 == 0).all() else labels
    columns = [Column("label", labels.dtype, role="label"), *[Column(None, matrix.dtype)] * width]
    features, label = choose(file.name, columns, request)
    if 0 in features or label:
        raise DataError(f"{file.name}: column 0 of a libsvm file is its label, and the features count from 1.")
    members = [(None, matrix[:, [k - 1 + indices.start for k in features]]), ("label", labels)]
    chosen = Request([0], label=None if label is None else "label", batch_size=request.batch_size)
    return open_arrays(file.name, members, chosen)._replace(features=features)


def libsvm_indices(files: Sequence[File]) -> range:
    """Those of all the files. They count from 1, unless a file uses 0."""
    spans = [(int(matrix.indices.all()), matrix.shape[1]) for matrix, _ in map(_libsvm, files)]
    return range(min(start for start, _ in spans), max(stop for _, stop in spans))


def _libsvm(file: File) -> tuple[Any, np.ndarray]:
    require("sklearn", "libsvm")
    from sklearn.datasets import load_svmlight_file

    with file.reading(), file.open() as stream:
        lines = stream.readlines()

    def parse(start: int, stop: int) -> tuple[Any, np.ndarray]:
        """scikit-learn does not say where a fault is, so halving finds its line."""
        try:
            return load_svmlight_file(io.BytesIO(b"".join(lines[start:stop])), zero_based=True)
        except (ValueError, OverflowError) as error:
            if stop > start + 1:
                parse(start, (start + stop) // 2)
                parse((start + stop) // 2, stop)
            raise DataError(f"{file.name}, line {stop}: {error!s:.99}. Write it as: label index:value ...") from None

    return parse(0, len(lines))


def _numpy(file: File, files: ExitStack) -> Members:
    if file.format == "npy":
        return [(None, _npy_array(file, files.enter_context(file.open())))]
    archive = files.enter_context(zipfile.ZipFile(files.enter_context(file.open())))
    names = [name for name in archive.namelist() if name.endswith(".npy")]
    return [(name.removesuffix(".npy"), _npy_array(file, files.enter_context(archive.open(name)))) for name in names]


def _npy_array(file: File, stream: IO[bytes]) -> Any:
    """np.load would read a packed or remote array whole."""
    size = stream.read(2 if npy.read_magic(stream) == (1, 0) else 4)
    shape, by_column, dtype = _npy_header(size, stream.read(int.from_bytes(size, "little")))
    if dtype.hasobject:
        raise DataError(f"{file.name} holds Python objects, which are never unpickled. Save arrays of one number type.")
    if file.is_local and file.format == "npy":
        return np.asarray(np.memmap(stream, dtype, "r", stream.tell(), shape, "F" if by_column else "C"))
    array = _Stream(stream, shape[::-1] if by_column else shape, dtype)
    return array[:].T if by_column else array


@lru_cache(1 << 12)
def _npy_header(size: bytes, text: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Parsed once, since NumPy does that with `ast`, which can fail in Python 3.11 when two threads use it at once."""
    return (npy.read_array_header_1_0 if len(size) == 2 else npy.read_array_header_2_0)(io.BytesIO(size + text))


def _idx(file: File, files: ExitStack) -> Members:
    stream = files.enter_context(file.open())
    *zeros, kind, axes = stream.read(4)
    if zeros != [0, 0] or kind not in IDX_TYPES:
        raise ValueError("its first four bytes are not those of one")
    array = _Stream(stream, tuple(np.frombuffer(stream.read(4 * axes), ">u4").tolist()), np.dtype(IDX_TYPES[kind]))
    size = array.start + math.prod(array.shape) * array.dtype.itemsize
    if not file.codec and stream.seek(0, io.SEEK_END) != size:
        raise ValueError(f"its size is not that of shape {list(array.shape)}")
    return [(None, array)]


def _hdf5(file: File, files: ExitStack) -> Members:
    require("h5py", "hdf5")
    import h5py

    root = files.enter_context(h5py.File(files.enter_context(file.path_or_stream()), "r", rdcc_nbytes=1 << 26))
    root.visit((names := list[str]()).append)
    return [(name, root[name]) for name in names if getattr(root[name], "shape", None) is not None]


def _torch(file: File, files: ExitStack) -> Members:
    source = files.enter_context(file.path_or_stream())
    with file.open() as stream:
        if not zipfile.is_zipfile(stream):  # torch no longer reads its old format safely
            raise DataError(f"{file.name} is cut short, or from before torch 1.6. Save it again with torch.save.")
    try:
        return members_of(torch.load(source, map_location="cpu", weights_only=True, mmap=file.is_local))
    except pickle.UnpicklingError:
        raise DataError(f"{file.name} is damaged, or holds more than tensors. Objects are never unpickled.") from None


class _Stream:
    """An array that starts at a stream's position, read slice by slice."""

    def __init__(self, stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.stream, self.start, self.shape, self.dtype = stream, stream.tell(), shape, dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        wanted, size = range(self.shape[0])[rows], math.prod(self.shape[1:]) * self.dtype.itemsize
        self.stream.seek(self.start + wanted.start * size)
        return np.frombuffer(self.stream.read(len(wanted) * size), self.dtype).reshape(len(wanted), *self.shape[1:])
