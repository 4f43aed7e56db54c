"""Every source gives the states of `encode`, and a damaged one gives one clear line."""

import decimal
import os
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import torch

from qdp_plugins import StateLoader, encode

X = np.random.default_rng(0).normal(size=(45, 3))
Y = np.arange(45) + 2**53 + 1


def read(source, encoding=None, batch_size=8, **options):
    batches = list(StateLoader(source, encoding, batch_size, **options))
    if "label" not in options:
        return torch.cat(batches).cpu()
    values, labels = zip(*batches)
    return torch.cat(values).cpu(), [label for batch in labels for label in batch.tolist()]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
@pytest.mark.parametrize("encoding", ["amplitude", "angle"])
def test_every_source_gives_the_states_of_encode(store, small_pieces, encoding, dtype):
    x = (np.abs(X) * 50 + 1).astype(dtype)
    x = x.astype(np.float64) if store.is_text and dtype is np.float32 else x
    states, labels = read(store(x, Y), encoding, label="kind")
    assert states.dtype == encode(x, encoding).dtype
    assert torch.equal(states, encode(x, encoding).cpu())
    assert labels == Y.tolist()


def test_features_and_integers_arrive_exactly(store, small_pieces):
    assert read(store(X, Y), label="kind")[0].tolist() == X.tolist()
    large = 2**62 - np.arange(30).reshape(10, 3) ** 2
    assert read(store(large, Y[:10]), label="kind")[0].tolist() == large.tolist()


def test_a_pickled_loader_reads_the_same(store):
    loader = pickle.loads(pickle.dumps(StateLoader(store(X, Y), None, 100, label="kind")))
    assert next(iter(loader))[0].tolist() == X.tolist()


def test_streamed_angles_are_right_in_every_row_of_every_chunk(store, small_pieces):
    states, _ = read(store(np.tile([0.5, 0.25], (45, 1)), Y), "angle", label="kind")
    np.testing.assert_allclose(states, np.tile([0.850301, 0.464521, 0.217117, 0.118612], (45, 1)), atol=1e-6)


def test_both_backends(backend, tmp_path):
    np.save(tmp_path / "x.npy", X[:5])
    options = {"reps": 1, "bit_order": "big", "dtype": "complex64"}
    expected = encode(X[:5], "zz-feature-map", **options).cpu()
    torch.testing.assert_close(read(tmp_path / "x.npy", "zz-feature-map", 2, **options), expected)


ARRAYS = {
    "fortran": np.asfortranarray(X),
    "big-endian": X.astype(">f4"),
    "half": X.astype(np.float16),
    "complex": X + 1j * X[::-1],
    "bool": np.abs(X) > np.abs(X).min(1, keepdims=True),
    "images": np.tile(X, 2).reshape(45, 2, 3),
}


@pytest.mark.parametrize("suffix", [".npy", ".npz", ""])
@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
def test_array_layouts(array, suffix, tmp_path, small_pieces):
    path = tmp_path / f"x{suffix}"
    (np.savez if suffix == ".npz" else np.save)(path, array)
    states = read(path if suffix else array, "amplitude")
    torch.testing.assert_close(states, encode(array.reshape(45, -1), "amplitude").cpu())


@pytest.mark.parametrize("convert", [torch.tensor, np.ndarray.tolist, scipy.sparse.coo_matrix, pd.DataFrame, list])
def test_matrices_in_memory(convert):
    assert read(convert(X)).tolist() == X.tolist()


def test_torch_s_old_format_is_refused(tmp_path):
    torch.save(torch.tensor(X), tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    with pytest.raises(ValueError, match="Save it again"):
        read(tmp_path / "old.pt", "angle")


def test_torch_files(tmp_path):
    x = torch.tensor(X).bfloat16()
    torch.save((x, torch.tensor(Y)), tmp_path / "pair.pt")
    states, labels = read(tmp_path / "pair.pt", "angle", label=1)
    torch.testing.assert_close(states, encode(x, "angle").cpu())
    assert labels == Y.tolist()


def test_a_vector_is_read_as_encode_reads_it(tmp_path):
    np.save(tmp_path / "v.npy", [3, 1, 2])
    assert read(tmp_path / "v.npy", "basis", num_qubits=2).abs().argmax(1).tolist() == [3, 1, 2]
    torch.testing.assert_close(read(tmp_path / "v.npy", "amplitude"), encode([[3, 1, 2]], "amplitude").cpu())


def test_arrow_types(tmp_path):
    columns = {
        "decimal": [decimal.Decimal("0.1"), decimal.Decimal("2.5")],
        "text": [" 1.5", "2e3"],
        "coded": pa.array([7, 9]).dictionary_encode(),
        "flag": [True, False],
        "half": np.array([0.5, 1], np.float16),
        "nested": [[[1], [2, 3]], [[4, 5], [6]]],
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[[1.0, 2.0]], [[3.0, 4.0]]])),
        "name": pa.array(["007", "é"]).dictionary_encode(),
    }
    pq.write_table(pa.table(columns), tmp_path / "x.parquet")
    features, labels = read(tmp_path / "x.parquet", columns=slice(None), label="name")
    assert features.tolist() == [[0.1, 1.5, 7, 1, 0.5, 1, 2, 3, 1, 2], [2.5, 2000, 9, 0, 1, 4, 5, 6, 3, 4]]
    assert labels == ["007", "é"]


def test_files_of_several_formats_share_the_widest_type(tmp_path, text_file):
    np.save(tmp_path / "a.npy", np.float32([[1, 2]]))
    pq.write_table(pa.table({"p": pa.array([], pa.int8()), "q": pa.array([], pa.int8())}), tmp_path / "b.parquet")
    files = [tmp_path / "a.npy", tmp_path / "b.parquet", text_file("p,q\n0.1,3\n")]
    assert read(files).tolist() == [[1, 2], [0.1, 3]]


def test_a_folder_is_read_in_natural_order_at_any_depth(tmp_path):
    for value, name in enumerate(["a/2.npy", "a/10.npy", "b.npy", ".hidden/c.npy", "_temporary/d.npy"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.save(tmp_path / name, [[value]])
    assert read(tmp_path).tolist() == [[0], [1], [2]]


def test_files_that_do_not_match(text_file):
    first = text_file("a,b\n1,2\n", "1.csv")
    with pytest.raises(ValueError, match=r"2.csv and .*1.csv differ in the columns \['b', 'c'\]"):
        read([first, text_file("a,c\n1,2\n", "2.csv")])
    with pytest.raises(ValueError, match=r"3.csv has 3 features per row, but .*1.csv has 2"):
        read([first, text_file("5,2,3\n", "3.csv")])


def test_named_files_are_matched_after_an_unnamed_one(text_file):
    files = [text_file(text, f"{k}.csv") for k, text in enumerate(["5,2\n", "a,b\n5,2\n", "b,a\n2,5\n"])]
    assert read(files).tolist() == [[5, 2]] * 3


@pytest.mark.parametrize("options", [{"columns": 0}, {"columns": "b", "label": -1}, {"label": -1, "exclude": "b"}])
def test_a_position_may_not_find_another_column_in_each_file(text_file, options):
    with pytest.raises(ValueError, match=r"2.csv has column '.' in another place than .*1.csv"):
        read([text_file("a,b,c\n1,2,3\n", "1.csv"), text_file("c,b,a\n3,2,1\n", "2.csv")], **options)


@pytest.mark.parametrize(
    "classes", [[-1, 2, 10], [0.5, 1.5, 2.0], ["1", "a/b c", "é"], ["1_0", "1_1", "1_2"], ["01", "1", "2"]]
)
def test_a_partition_key_can_be_the_label(tmp_path, classes):
    frame = pd.DataFrame(X, columns=list("abc")).assign(kind=classes * 15, day=np.arange(45) % 2)
    frame.to_parquet(tmp_path, partition_cols=["kind", "day"])
    features, labels = read(tmp_path, label="kind", shuffle=True)
    assert sorted(zip(features.tolist(), labels)) == sorted(zip(X.tolist(), classes * 15))
    assert {type(label) for label in labels} == {type(classes[0])}


def test_partitions_without_a_header_a_value_or_a_need(tmp_path, text_file):
    for name, text in {"7": "5,2\n", "8": "a,b,kind\n3,4,9\n", "__HIVE_DEFAULT_PARTITION__": "6,6\n"}.items():
        (tmp_path / f"kind={name}").mkdir()
        text_file(text, f"kind={name}/part.csv")
    with pytest.raises(ValueError, match=r"row 0 .*column 'kind': the value is missing"):
        read(tmp_path, label="kind")
    with pytest.warns(UserWarning, match="skipped 1"):
        features, labels = read(tmp_path, label="kind", nulls="skip")
    assert (features.tolist(), labels) == ([[5, 2], [3, 4]], [7, 9])


def test_linked_folders_are_read_once(tmp_path):
    for value, name in enumerate(["data", "elsewhere"]):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "a.npy", [[value]])
    for name, target in {"b": "../elsewhere", "c": "../elsewhere", "loop": "."}.items():
        (tmp_path / "data" / name).symlink_to(target)
    assert read(tmp_path / "data").tolist() == [[0], [1]]


def test_a_folder_that_may_repeat_rows_is_refused(tmp_path, text_file):
    np.save(text_file("5,2\n").with_suffix(".npy"), [[5, 2]])
    with pytest.raises(ValueError, match=r"data.csv and data.npy may hold the same rows"):
        read(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(ValueError, match="is a Delta table"):
        read(tmp_path)


@pytest.mark.parametrize("name", ["b.csv.zst", "b.jsonl", "b.parquet.gzip", "b.NPY.gz"])
def test_packed_data_in_a_folder_is_not_passed_over(tmp_path, name):
    np.save(tmp_path / "a.npy", [[5, 2]])
    (tmp_path / "a.npy.zip").touch()  # what a.npy was unpacked from
    assert read(tmp_path).tolist() == [[5, 2]]
    (tmp_path / name).touch()
    with pytest.raises(ValueError, match=f"{name} holds data"):
        read(tmp_path)


@pytest.mark.parametrize("text", ["3,4\n", "a,b\n3,4\n", "3 4\n", "a;b\n3,0;4,0\n", "a\tb\r\n3\t4\r\n"])
def test_a_folder_loses_no_rows_to_an_extension(tmp_path, text_file, text):
    text_file("a,b\n5,2\n", "p1.csv")
    text_file("Collected in 1988, by 3 people.\nVersion 2\n", "about.txt")
    text_file("Copyright 2020, 2021\n", "LICENSE")
    text_file("Notes\n1. Source\nA survey.\nIt ran for a year.\n", "notes.txt")
    text_file("what p1.csv was saved from", "p1.xlsx")
    text_file('{"shape": [\n 2,\n 2\n]}', "about.json")
    second = text_file(text, "p2.txt")
    assert read(tmp_path).tolist() == [[5, 2], [3, 4]]
    for name in ("p2.test", "p2"):
        second = second.rename(tmp_path / name)
        with pytest.raises(ValueError, match=f"{name} holds data"):
            read(tmp_path)


def test_format_names_a_file_or_picks_in_a_folder(tmp_path, text_file):
    np.save(text_file("5,2\n").with_suffix(".npy"), [[7, 7]])
    assert read(tmp_path, format="csv").tolist() == [[5, 2]]
    assert read(tmp_path, format="npy").tolist() == [[7, 7]]
    for k in range(2):
        pq.write_table(pa.table({"a": [k]}), tmp_path / f"part-{k}")
    assert read(tmp_path, format="parquet").tolist() == [[0], [1]]
    assert read(text_file("3;4\n", "x.dat"), format=".CSV").tolist() == [[3, 4]]
    with pytest.raises(ValueError, match=r"Unknown format 'word'.*hdf5"):
        read(tmp_path, format="word")


def test_a_tuple_of_vectors_is_ambiguous():
    with pytest.raises(ValueError, match="rows or columns"):
        read((X[:, 0], Y), label=1)


class Code:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.pt"])
def test_code_is_never_unpickled(tmp_path, name):
    payload = np.array([Code(str(tmp_path / "ran"))], dtype=object)
    save = {"x.npy": np.save, "x.npz": np.savez, "x.pt": lambda path, data: torch.save(data[0], path)}[name]
    save(tmp_path / name, payload)
    with pytest.raises(ValueError, match="never unpickled"):
        read(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kept", [0, 0.01, 0.62])
def test_a_truncated_file_gets_one_line(store, kept):
    path = store(X, Y)
    if (
        not isinstance(path, os.PathLike)
        or path.is_dir()
        or (kept and path.suffix.lower() in (".csv", ".tsv", ".arff", ".libsvm"))
    ):
        pytest.skip("nothing to cut, or the cut may fall between two rows")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=rf"{path.name} is (empty|cut short)") as caught:
        read(path, label="kind")
    assert "\n" not in str(caught.value)


def test_missing_and_unknown_sources(tmp_path, text_file):
    with pytest.raises(FileNotFoundError, match=r"gone\.csv"):
        read(tmp_path / "gone.csv")
    with pytest.raises(ValueError, match="holds no data files"):
        read(tmp_path)
    with pytest.raises(ValueError, match="empty list"):
        read(tmp_path.glob("*.csv"))
    with pytest.raises(ValueError, match=r"known format.*format=.*parquet"):
        read(text_file("1,2", "data.dat"))
    with pytest.raises(ValueError, match="has no rows"):
        read(text_file("a,b\n"))
    assert list(StateLoader(X[:0], "angle")) == []


def test_a_file_that_changes_is_noticed(text_file):
    loader = StateLoader(text_file("a,b\n1,2\n"), None)
    text_file("b,a\n20,10\n")
    with pytest.raises(ValueError, match="has changed"):
        list(loader)


def test_a_file_that_is_cut_while_it_is_read_is_noticed(text_file, small_pieces):
    batches = iter(StateLoader(text_file("5,2\n" * 10_000), None))
    next(batches)
    text_file("")
    with pytest.raises(ValueError, match="has changed"):
        list(batches)
