"""A bad value is placed by file, row and column, or is filled or skipped and counted."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from qdp_plugins import StateLoader

X = np.random.default_rng(0).normal(size=(20, 3))
Y = np.arange(20)


def spoiled(value):
    x = X.copy()
    x[13, 1] = x[13, 2] = x[17, 0] = value
    return x


def read(loader):
    return [torch.cat(part).tolist() for part in zip(*loader)]


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_reject(store, small_pieces, value):
    source = store(spoiled(value), Y)
    place = rf"{getattr(source, 'name', 'The ')}.*, row 13( \(line \d+\))?, column ('f1'|'(train/)?x', item 1): "
    with pytest.raises(ValueError, match=place + ("the value is missing" if np.isnan(value) else "-inf is not finite")):
        read(StateLoader(source, "angle", 4, label="kind"))


@pytest.mark.parametrize("validate", [True, False])
@pytest.mark.parametrize(
    ("row", "message"), [([1, np.inf, 1], "column 1: inf is not"), ([1, 1, np.nan], "column 2: .*missing"), (0, "'amp")]
)
def test_amplitudes_that_are_checked_by_their_states(tmp_path, small_pieces, validate, row, message):
    np.save(tmp_path / "a.npy", X)
    np.save(tmp_path / "b.npy", np.where(Y[:, None] == 13, row, X))
    with pytest.raises(ValueError, match=rf"b\.npy, row 13[,:] {message}"):
        list(StateLoader(tmp_path, "amplitude", 4, shuffle=True, validate=validate))


def test_fill_and_skip(store, small_pieces):
    source = store(spoiled(np.nan), Y)
    loader = StateLoader(source, None, 4, label="kind", nulls="fill", fill_value=-1)
    with pytest.warns(UserWarning, match="filled 3 bad values"):
        assert read(loader) == [spoiled(-1).tolist(), Y.tolist()]
    assert (loader.filled, loader.skipped) == (3, 0)
    loader = StateLoader(source, None, 4, label="kind", nulls="skip")
    with pytest.warns(UserWarning, match="skipped 2 bad rows"):
        assert read(loader) == [np.delete(X, [13, 17], 0).tolist(), np.delete(Y, [13, 17]).tolist()]
    assert (loader.filled, loader.skipped) == (0, 2)


@pytest.mark.parametrize(
    ("encoding", "row", "message"),
    [
        ("amplitude", [0, 0], r"row 13( \(line \d+\))?: 'amplitude' needs a non-zero row"),
        (
            "basis",
            [1, 2],
            r"row 13( \(line \d+\))?, column ('f1'|'(train/)?x', item 1): Bits must be 0 or 1, but this row has 2",
        ),
        ("basis", [4], "row 13.*from 0 to 3, but this row has 4"),
        ("basis", [0.5], "row 13.*from 0 to 3, but this row has 0.5"),
        ("zz-feature-map", [1e200, 1e200], "row 13: an angle or amplitude computed from this row is not finite"),
    ],
)
def test_rows_that_only_the_encoding_rejects(store, small_pieces, encoding, row, message):
    x = np.ones((20, len(row)))
    x[13], x[11] = row, np.nan
    with pytest.raises(ValueError, match=message):
        read(StateLoader(store(x, Y), encoding, 4, label="kind", num_qubits=2, shuffle=True, nulls="skip"))


def test_the_file_is_named_when_a_function_of_the_users_fails(tmp_path):
    np.save(tmp_path / "a.npy", np.abs(X))
    np.save(tmp_path / "b.npy", np.abs(X) * np.where(Y == 5, -1, 1)[:, None])
    with pytest.raises(ValueError, match=r"b\.npy, row 5: an angle"):
        list(StateLoader(tmp_path, "z-feature-map", 4, shuffle=True, data_map_func=lambda x: np.log(x[0])))


def test_the_first_bad_row_is_the_one_named():
    with pytest.raises(ValueError, match="row 1: 'amplitude'"):
        list(StateLoader(np.array([[1, 2], [0, 0], [np.nan, 1]]), "amplitude"))


@pytest.mark.filterwarnings("ignore:.*bad (value|row)")
def test_ragged_lists(tmp_path):
    path = tmp_path / "x.parquet"
    big = 2**60 + 1
    pq.write_table(pa.table({"x": [[1], [big, 2], None, [3, None], [], [4, 5], [6, 7]]}), path)
    with pytest.raises(ValueError, match="row 0, column 'x': the row has 1 values, where 2 are expected"):
        list(StateLoader(path, None))
    assert next(iter(StateLoader(path, None, nulls="skip"))).tolist() == [[big, 2], [4, 5], [6, 7]]
    filled = [[1, 9], [big, 2], [9, 9], [3, 9], [9, 9], [4, 5], [6, 7]]
    assert next(iter(StateLoader(path, None, nulls="fill", fill_value=9))).tolist() == filled


@pytest.mark.parametrize(
    ("line", "message"), [("1,2,3,4", "the row has 4 values"), ("1,2,", "column 'kind': the value is missing")]
)
def test_filling_drops_no_value_and_invents_no_label(text_file, line, message):
    path = text_file(f"a,b,kind\n5,6,7\n{line}\n8,9,7\n")
    with pytest.raises(ValueError, match=rf"row 1 .*{message}.*pass nulls='skip'\.$"):
        read(StateLoader(path, None, label="kind", nulls="fill"))
    with pytest.warns(UserWarning, match="skipped 1"):
        assert read(StateLoader(path, None, label="kind", nulls="skip")) == [[[5, 6], [8, 9]], [7, 7]]


@pytest.mark.parametrize(
    "source",
    [
        pd.DataFrame({"a": pd.array([1, None, 3], dtype="Int64")}),
        pd.DataFrame({"a": [1, "oops", 3]}),
        np.ma.masked_equal([[1], [2], [3]], 2),
    ],
)
def test_gaps_in_memory(source):
    with pytest.raises(ValueError, match="row 1, column"):
        list(StateLoader(source, None))
    with pytest.warns(UserWarning, match="filled 1"):
        assert [x.tolist() for x in StateLoader(source, None, nulls="fill", fill_value=0.5)] == [[[1], [0.5], [3]]]


def test_skipping_every_row_is_an_error():
    with pytest.raises(ValueError, match="no rows without a bad value"):
        list(StateLoader(X * np.nan, "angle", nulls="skip"))
