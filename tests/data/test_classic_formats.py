"""The formats of the classic data sets give the states of `encode`, and their labels."""

import bz2
import gzip
import io
import struct
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.io import arff
from sklearn.datasets import dump_svmlight_file
from tensorboardX.proto.tensor_pb2 import TensorProto

from qdp_plugins import StateLoader, encode
from tests.data.test_formats import read

X = np.random.default_rng(0).normal(size=(45, 3)).round(6)
Y = np.arange(45) % 3 - 1
IMAGES = np.random.default_rng(0).integers(1, 256, (45, 2, 4), np.uint8)
FRAME = pd.DataFrame(X, columns=list("abc")).assign(kind=Y)


def assert_reads(source, x, y=None, **options):
    found = read(source, "amplitude", **options)
    assert torch.equal(found if y is None else found[0], encode(x.reshape(len(x), -1), "amplitude").cpu())
    assert y is None or [(type(label), label) for label in found[1]] == [(type(label), label) for label in y.tolist()]


def idx(array, code=8):
    return struct.pack(f">2x2B{array.ndim}I", code, array.ndim, *array.shape) + array.tobytes()


def test_uci_data(tmp_path):
    names = np.array(["Iris-setosa", "Iris-virginica", "other"])[Y]
    (tmp_path / "iris.data").write_text(FRAME.assign(kind=names).to_csv(header=False, index=False) + "\n")
    (tmp_path / "iris.names").write_text("sepal length: 4.3 7.9 5.84\n")
    assert_reads(tmp_path, X, names, label=-1)


@pytest.mark.parametrize("name", ["{}-idx{}-ubyte", "{}-idx{}-ubyte.gz", "{}.idx{}-ubyte", "{}{}.idx"])
def test_idx_with_its_file_of_labels(text_file, small_pieces, name):
    pack = gzip.compress if name.endswith("gz") else bytes
    images = text_file(pack(idx(IMAGES)), name.format("images", 3))
    labels = text_file(pack(idx((Y + 1).astype(np.uint8))), name.format("labels", 1))
    assert_reads(images, IMAGES, Y + 1, label=labels)
    assert_reads(images, IMAGES, Y + 1, label=str(labels))
    assert len(StateLoader(images, "amplitude", 10)) == 5


def test_idx_of_other_types_and_damaged(text_file):
    assert_reads(text_file(idx(X.astype(">f8"), 14), "x.idx"), X)
    assert_reads(text_file(idx(IMAGES.astype(">i2"), 11), "x.idx"), IMAGES)
    for data, name in [(idx(IMAGES)[:-1], "x.idx"), (idx(IMAGES) + b"0", "x.idx"), (b"5,2\n3,4\n", "x.idx")]:
        with pytest.raises(ValueError, match=r"x.idx is cut short, damaged or not in idx format"):
            read(text_file(data, name))
    with pytest.raises(ValueError, match="cut short"):
        read(text_file(gzip.compress(idx(IMAGES)[:-8]), "x.idx.gz"))


def test_hdf5_of_one_array_of_text_labels_and_of_records(tmp_path, small_pieces):
    path, names = tmp_path / "x.hdf5", np.array(["é", "b", "c"])[Y]
    with h5py.File(path, "w") as file:
        file["images"], file["nothing"] = IMAGES, h5py.Empty("f")
    assert_reads(path, IMAGES)
    with h5py.File(path, "a") as file:
        file["names"] = names.astype(object)
    assert_reads(path, IMAGES, names, label="names")
    with h5py.File(path, "w") as file:
        file["table"] = FRAME.to_records(index=False)
    assert_reads(path, X, Y, label="kind")


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm(text_file, small_pieces, zero_based):
    x, text = X * (np.abs(X) >= np.median(np.abs(X), 1, keepdims=True)), io.BytesIO()
    dump_svmlight_file(x, Y, text, zero_based=zero_based, comment="made for a test")
    for path in (text_file(text.getvalue(), "x.libsvm"), text_file(bz2.compress(text.getvalue()), "x.svm.bz2")):
        assert_reads(path, x)
        assert_reads(path, x, columns=":")
        assert_reads(path, x, Y, label="label")
        assert_reads(path, x[:, [2, 0]], Y, label=0, columns=[3, 1])
    with pytest.raises(ValueError, match="column 0 of a libsvm file is its label"):
        read(path, columns=[0, 1])


def test_libsvm_files_share_their_columns(text_file):
    files = [text_file("1 0:5 1:6\n", "a1a"), text_file("0.5 1:7 2:8\n", "a1a.t")]
    features, labels = read(files, format="libsvm", label=0)
    assert (features.tolist(), labels) == ([[5, 6, 0], [0, 7, 8]], [1, 0.5])
    assert read(files[1], format="libsvm", columns="1:5").tolist() == [[7, 8, 0, 0]]


@pytest.mark.parametrize(
    ("line", "message"),
    [("1 1:oops", "line 8: .*oops"), ("1 2:1 1:1", "line 8: .*sorted"), ("1 1:2 2:nan", "row 7, column 2: .*missing")],
)
def test_libsvm_faults_are_placed(text_file, line, message):
    with pytest.raises(ValueError, match=f"x.svm, {message}"):
        read(text_file("1 1:2\n" * 7 + f"{line}\n1 1:2\n", "x.svm"))


ARFF = """% A comment, with 'a quote
@RELATION test

@ATTRIBUTE 'sepal length'\tREAL
@attribute b numeric
@attribute kind {'a, b',c}

@DATA
% another
0.5,-1,'a, b'
3,4.25,c

%
"""


def test_arff(text_file):
    rows, _ = arff.loadarff(path := text_file(ARFF, "x.arff"))
    x, y = np.stack([rows["sepal length"], rows["b"]], 1), rows["kind"].astype(str)
    assert_reads(path, x)
    assert_reads(path, x, y, label=-1, columns=["sepal length", "b"])
    assert_reads(text_file(ARFF.replace("'", '"').replace("3,4.25,", "3, 4.25, "), "x.arff"), x, y, label="kind")
    escaped = ARFF.replace("{'a, b',c}", "string").replace("a, b", r"it\'s, b")
    assert_reads(text_file(escaped, "x.arff"), x, np.array(["it's, b", "c"]), label="kind")


@pytest.mark.parametrize(
    ("attributes", "options", "features"),
    [
        (["a real", "b real", "c {1,2}"], {}, [7, 2]),
        (["a real", "b real", "c real"], {"columns": ":"}, [7, 2]),
        (["Class {7,8}", "b real", "c real"], {}, [2, 1]),
        (["a {7,8}", "b real", "c real"], {"label": 0}, [2, 1]),
    ],
)
def test_an_arff_label_is_never_a_feature(text_file, attributes, options, features):
    path = text_file("".join(f"@attribute {line}\n" for line in attributes) + "@data\n7,2,1\n", "x.arff")
    found = read(path, **options)
    assert (found[0] if "label" in options else found).tolist() == [features]
    if "label" in options:
        with pytest.raises(ValueError, match="label=0 or label=-1"):
            read(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("4.25", "?", r"row 1 \(line 11\), column 'b': the value is missing"),
        ("4.25,c", "4.25,?", r"row 1 \(line 11\), column 'kind': the value is missing"),
        ("4.25,c", "4,25,c", r"row 1 \(line 11\): the row has 4 values"),
        ("0.5,-1,'a, b'", "{1 2, 2 c}", "sparse"),
    ],
)
def test_arff_faults_are_placed(text_file, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(text_file(ARFF.replace(old, new), "x.arff"), label="kind")


def test_excel(tmp_path):
    path = tmp_path / "x.xlsx"
    FRAME.to_excel(path, startrow=2, startcol=1)
    assert_reads(path, X, Y, label="kind")
    with pd.ExcelWriter(path) as book:
        pd.DataFrame(["Measured in 1988"]).to_excel(book, sheet_name="Read me", header=False, index=False)
        FRAME[:9].to_excel(book, sheet_name="rows", header=False, index=False)
        FRAME[9:].to_excel(book, sheet_name="rows", header=False, index=False, startrow=11)
    assert_reads(path, X, Y, label=-1)
    with pd.ExcelWriter(path) as book:
        FRAME.to_excel(book, sheet_name="train", index=False)
        pd.DataFrame({"a": [1.5, "oops"]}).to_excel(book, sheet_name="test", index=False, startrow=1)
    with pytest.raises(ValueError, match=r"\['train', 'test'\].*sheet='train'"):
        read(path)
    assert_reads(path, X, Y, label="kind", sheet="train")
    with pytest.raises(ValueError, match=r"x.xlsx, row 1 \(line 4\), column 'a': 'oops'"):
        read(path, sheet="test")


@pytest.mark.parametrize(
    ("x", "code", "field"),
    [(X, 2, "double_val"), (np.float32(X), 1, "float_val"), (IMAGES, 4, "int_val"), (X + 1j, 18, "dcomplex_val")],
)
def test_tensorproto(text_file, x, code, field):
    shape = {"dim": [{"size": size} for size in x.shape]}
    for values in ({"tensor_content": x.tobytes()}, {field: x.view(x.real.dtype).ravel().tolist()}):
        data = TensorProto(dtype=code, tensor_shape=shape, **values).SerializeToString()
        assert_reads(text_file(data, "x.pb"), x)
    for cut in (data[:-5], TensorProto(dtype=code, tensor_shape=shape).SerializeToString()):
        with pytest.raises(ValueError, match=r"x.pb is cut short"):
            read(text_file(cut, "x.pb"))


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("x.h5", "h5py", "hdf5"),
        ("x.svm", "sklearn", "libsvm"),
        ("x.xlsx", "python_calamine", "excel"),
        ("x.arff", "pyarrow", "data"),
        ("x.pb", "tensorboardX", "tensorproto"),
    ],
)
def test_a_missing_library_gets_one_line(text_file, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError, match=rf'^[^\n]*pip install "qdp-plugins\[{extra}\]"$'):
        read(text_file("anything", name))
