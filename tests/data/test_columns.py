"""An index or a label never silently becomes a feature."""

import numpy as np
import pandas as pd
import pytest
import torch

from qdp_plugins import StateLoader

X = np.random.default_rng(0).normal(size=(6, 3))


def first(source, **options):
    batch = next(iter(StateLoader(source, None, **options)))
    return tuple(part.tolist() for part in batch) if "label" in options else batch.tolist()


@pytest.mark.parametrize("names", [None, list("abc")])
@pytest.mark.parametrize("index", [None, [9, 3, 3, 1, 0, 4], list("uvwxyz")])
@pytest.mark.parametrize("suffix", ["csv", "parquet", "feather"])
def test_the_index_of_pandas_is_left_out(tmp_path, suffix, index, names):
    frame = pd.DataFrame(X, index=index, columns=names)
    getattr(frame, f"to_{suffix}")(tmp_path / f"x.{suffix}")
    assert first(tmp_path / f"x.{suffix}") == first(frame) == X.tolist()


@pytest.mark.parametrize("suffix", ["csv", "parquet", "feather"])
def test_ranges_and_the_last_position_pass_over_a_stored_index(tmp_path, suffix):
    getattr(pd.DataFrame(X, index=[9, 3, 3, 1, 0, 4], columns=list("abc")), f"to_{suffix}")(tmp_path / f"x.{suffix}")
    assert first(tmp_path / f"x.{suffix}", columns=":") == X.tolist()
    assert first(tmp_path / f"x.{suffix}", label=-1) == (X[:, :2].tolist(), X[:, 2].tolist())


def test_a_named_or_resaved_index_is_left_out(tmp_path):
    frame = pd.DataFrame(X, index=pd.Index([5, 3, 8, 1, 0, 4], name="patient"), columns=list("abc"))
    frame.to_parquet(tmp_path / "x.parquet")
    assert first(tmp_path / "x.parquet") == X.tolist()
    assert first(tmp_path / "x.parquet", label="patient") == (X.tolist(), frame.index.tolist())
    frame.rename_axis(None).to_csv(tmp_path / "x.csv")
    pd.read_csv(tmp_path / "x.csv", dtype=str).to_csv(tmp_path / "x.csv")
    assert first(tmp_path / "x.csv") == X.tolist()


@pytest.mark.parametrize("name", ["label", "Target", "class", "y", "id", "index", "user_id", "PassengerId"])
def test_a_suspicious_name_must_be_settled(name):
    frame = pd.DataFrame(X, columns=["a", name, "humid"])
    with pytest.raises(ValueError, match=f"column '{name}' is named like.*exclude='{name}'"):
        first(frame)
    assert first(frame, exclude=name) == first(frame, label=name)[0] == X[:, [0, 2]].tolist()
    assert first(frame, columns=":") == X.tolist()


def test_coordinates_are_features():
    assert first(pd.DataFrame(X, columns=list("xyz"))) == X.tolist()


@pytest.mark.parametrize("header", [True, False])
def test_a_column_that_counts_the_rows_must_be_settled(tmp_path, header):
    pd.DataFrame(X, columns=list("abc")).rename_axis("n").to_csv(tmp_path / "x.csv", header=header)
    with pytest.raises(ValueError, match="tell the rows apart"):
        first(tmp_path / "x.csv")
    assert first(tmp_path / "x.csv", exclude=0) == X.tolist()


def test_a_count_is_found_behind_an_index_and_in_what_numpy_writes(tmp_path):
    pd.DataFrame(X, columns=list("abc")).reset_index(names="X").to_csv(tmp_path / "twice.csv")
    np.savetxt(tmp_path / "x.txt", np.c_[np.arange(6), X])
    for name in ("twice.csv", "x.txt"):
        with pytest.raises(ValueError, match="tell the rows apart"):
            first(tmp_path / name)


def test_a_shuffled_index_must_be_settled(tmp_path):
    frame = pd.DataFrame(np.tile(X, (5, 1))).sample(frac=1, random_state=0)
    frame.to_csv(tmp_path / "x.csv", header=False)
    with pytest.raises(ValueError, match="column 0 has integers that tell the rows apart"):
        first(tmp_path / "x.csv")
    assert len(first(tmp_path / "x.csv", columns=":")[0]) == 4


@pytest.mark.parametrize("rows", [8, 60])
@pytest.mark.parametrize("most", [10, 255])
@pytest.mark.parametrize("written", ["%d", "%.1f", "%.18e"])
def test_long_codes_beside_integer_features_must_be_settled(tmp_path, rows, most, written):
    random = np.random.default_rng(0)
    codes, x = random.integers(10**6, 10**7, rows), random.integers(1, most + 1, (rows, 4))
    codes[3] = codes[2]
    np.savetxt(tmp_path / "x.data", np.c_[codes, x], written, ",")
    with pytest.raises(ValueError, match=r"column 0 has integers that tell the rows apart.*exclude=0"):
        first(tmp_path / "x.data")
    assert first(tmp_path / "x.data", exclude=0) == x.tolist()


@pytest.mark.parametrize("most", [10, 256, 10**7])
def test_integer_features_that_are_all_alike_pass(tmp_path, most):
    for seed in range(5):
        x = np.random.default_rng(seed).integers(most, size=(30, 6))
        np.savetxt(tmp_path / "x.csv", x, "%d", ",")
        assert first(tmp_path / "x.csv") == x.tolist()


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("names", ["area rooms age", "age salary", "flag x", "x rooms", "offset x", "price rooms"])
def test_ordinary_integer_features_pass(tmp_path, header, names):
    random = np.random.default_rng(0)
    spans = {"area": (500, 5000), "rooms": (1, 6), "age": (18, 70), "salary": (20_000, 90_000), "flag": (0, 2)}
    spans |= {"offset": (-5000, 5000), "price": (100_000, 900_000)}
    frame = pd.DataFrame({name: random.integers(*span, 30) for name, span in spans.items()} | {"x": random.random(30)})
    frame[names.split()].to_csv(tmp_path / "x.csv", header=header, index=False)
    assert first(tmp_path / "x.csv") == frame[names.split()].to_numpy().tolist()


def test_pandas_rows_in_one_order_or_with_unrelated_indexes_are_paired_by_position():
    frame = pd.DataFrame(X, pd.date_range("2020", periods=6), list("abc"))
    assert first(frame[:-1], label=frame["a"][1:]) == (X[:-1].tolist(), X[1:, 0].tolist())
    assert first(frame, label=pd.Series(range(6), list("zyxwvu"))) == (X.tolist(), list(range(6)))


def test_pandas_rows_in_another_order_are_refused():
    frame, y = pd.DataFrame(X, columns=list("abc")), pd.Series(range(10, 16))
    shuffled = frame.iloc[[3, 1, 5, 0, 2, 4]]
    for source, label in [
        (shuffled, y),
        (frame, y[::-1]),
        (shuffled, y.to_frame()),
        (shuffled[:4], y[2:]),
        ((shuffled, y), 1),
        ({"a": shuffled["a"], "kind": y}, "kind"),
    ]:
        with pytest.raises(ValueError, match=r"different orders.*labels.loc\[frame.index\]"):
            first(source, label=label)
    assert first(shuffled, label=y.loc[shuffled.index]) == (shuffled.to_numpy().tolist(), [13, 11, 15, 10, 12, 14])
    assert first(frame[3:], label=y[3:].reset_index(drop=True)) == (X[3:].tolist(), [13, 14, 15])


def test_a_matrix_beside_other_arrays_must_be_settled(tmp_path):
    np.savez(tmp_path / "x.npz", X, np.array([1, 0, 1, 1, 0, 0]))
    with pytest.raises(ValueError, match="columns='arr_0'"):
        first(tmp_path / "x.npz")
    np.savez(tmp_path / "split.npz", train=X, test=X[:2], kind=np.array(list("abcdef")))
    assert first(tmp_path / "split.npz", columns="train", label="kind") == (X.tolist(), list("abcdef"))
    with pytest.raises(ValueError, match=r"one entry per row, but test has shape \[2, 3\], kind has shape \[6\]"):
        first(tmp_path / "split.npz", columns="test", label="kind")


@pytest.mark.parametrize("nulls", ["reject", "fill", "skip"])
def test_a_text_column_is_never_filled_in(nulls):
    with pytest.raises(ValueError, match=r"'setosa' is not a number.*label='species'"):
        first(pd.DataFrame({"a": [1.5], "species": ["setosa"]}), nulls=nulls)


@pytest.mark.parametrize("source", [X, torch.tensor(X), pd.DataFrame(X, columns=list("abc"))])
def test_positions_and_slices(source):
    assert first(source, columns=[2, 0]) == X[:, [2, 0]].tolist()
    assert first(source, columns="1:") == first(source, exclude=0) == X[:, 1:].tolist()
    assert first(source, columns=slice(None), label=-1) == (X[:, :2].tolist(), X[:, 2].tolist())


def test_labels_given_as_an_array():
    assert first(X, label=list("abcdef")) == (X.tolist(), list("abcdef"))
    with pytest.raises(ValueError, match="row 2, the label: the value is missing"):
        first(X, label=pd.Series(["a", "b", None] * 2, dtype="string"))
    assert first(X, label=np.eye(6)) == (X.tolist(), np.eye(6).tolist())
    assert next(iter(StateLoader(X, None, label=pd.Series(np.arange(6, dtype=np.int32)))))[1].dtype == torch.int64
    with pytest.raises(ValueError, match="each of the 6 rows"):
        first(X, label=np.arange(5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["a", "q"]}, "no column 'q'. Its columns are 'a', '0', 'c'"),
        ({"label": 3}, "no column 3"),
        ({"columns": [0]}, "name of one column and the position of another"),
        ({"columns": ["a", "a"]}, "twice"),
        ({"exclude": slice(None)}, "no column is left"),
        ({"columns": [1.5]}, "names, positions and slices"),
    ],
)
def test_bad_selections(options, message):
    with pytest.raises(ValueError, match=message):
        first(pd.DataFrame(X, columns=["a", 0, "c"]), **options)
