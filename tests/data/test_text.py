"""CSV files as people save them."""

import csv
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from qdp_plugins import StateLoader

ROWS = [[0.5, -1.25], [3.0, 1234.5]]


def read(path, **options):
    batches = list(StateLoader(path, None, 1000, **options))
    if "label" in options:
        return [row for x, _ in batches for row in x.tolist()], [label for _, y in batches for label in y.tolist()]
    return [row for x in batches for row in x.tolist()]


BODIES = {
    "clean": ("a,b\n", "0.5,-1.25\n3,1234.5\n"),
    "crlf": ("a,b\r\n", "0.5,-1.25\r\n3,1234.5\r\n"),
    "cr": ("a,b\r", "0.5,-1.25\r3,1234.5"),
    "semicolons": ("a;b\n", "0.5;-1.25\n3;1234.5\n"),
    "decimal commas": ("a;b\n", "0,5;-1,25\n3,0;1234,5\n"),
    "quoted decimal commas": ('"a","b"\n', '"0,5","-1,25"\n"3","1234,5"\n'),
    "tabs": ("a\tb\n", "0.5\t-1.25\n3\t1234.5\n"),
    "tabs and decimal commas": ("a\tb\n", "0,5\t-1,25\n3\t1234,5\n"),
    "bars": ("a|b\n", "0.5|-1.25\n3|1234.5\n"),
    "spaces": ("a b\n", "0.5 -1.25\n3 1234.5\n"),
    "a line of one space": ("a b\n", "0.5 -1.25\n \n3 1234.5\n"),
    "doubled line ends": ("a,b\n\n", "0.5,-1.25\n\n3,1234.5\n\n"),
    "aligned": ("  a       b\n", "0.5   -1.25\n  3  1234.5\n"),
    "quotes": ('"a, in m","b"\n', '"0.5","-1.25"\n"3","1234.5"\n'),
    "quotes after spaces": ('"a", "b"\n', '"0.5", "-1.25"\n"3", "1234.5"\n'),
    "padding": (" a , b \n", " 0.5 , -1.25\n+3 , 1.2345E3 \n"),
    "blank lines": ("\na,b\n", "\n0.5,-1.25\n  \n\n3,1234.5\n\n"),
    "trailing delimiters": ("a,b,\n", "0.5,-1.25,\n3,1234.5,\n"),
    "trailing delimiters below": ("a,b\n", "0.5,-1.25,\n3,1234.5,\n"),
    "rows of delimiters at the end": ("a,b\n", "0.5,-1.25\n3,1234.5\n,\n,\n"),
    "quoted trailing delimiters": ('"a","b",""\n', '"0.5","-1.25",""\n"3","1234.5",""\n'),
    "typographic minus": ("a,b\n", "0.5,\N{MINUS SIGN}1.25\n3,1234.5\n"),
}


@pytest.mark.parametrize("mark", ["", "\N{ZERO WIDTH NO-BREAK SPACE}"])
@pytest.mark.parametrize("with_header", [True, False])
@pytest.mark.parametrize(("header", "body"), BODIES.values(), ids=BODIES)
def test_ways_of_saving(text_file, mark, with_header, header, body):
    assert read(text_file(mark + header * with_header + body, "DATA.CSV")) == ROWS


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    rows=st.lists(
        st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.text('ab,;"\n é', min_size=1, max_size=5)),
        min_size=1,
        max_size=30,
    ),
    marks=st.sampled_from([",.", ";,", "\t.", "\t,"]),
    quoting=st.sampled_from([0, 2]),
)
def test_what_pandas_writes(tmp_path, small_pieces, rows, marks, quoting):
    rows = [(0.5, "a"), *((value, f"<{text}>") for value, text in rows)]
    path = tmp_path / "x.csv"
    pd.DataFrame(rows, columns=["v", "name"]).to_csv(path, sep=marks[0], decimal=marks[1], quoting=quoting)
    assert read(path, label="name") == ([[value] for value, _ in rows], [text for _, text in rows])


AMBIGUOUS = [
    ("0,1\n0.5,2\n", "header=True or header=False", {"header": True}, [[0.5, 2]]),
    ("0,1\n0.5,2\n", "header=True or header=False", {"header": False}, [[0, 1], [0.5, 2]]),
    ("400,410\n" + "0.5,2.5\n" * 3, "header=True or header=False", {"header": True}, [[0.5, 2.5]] * 3),
    ("1,2\n" + "0.5,7\n" * 3, "header=True or header=False", {"header": True}, [[0.5, 7]] * 3),
    (",1,2\n" + "7,0.5,2.5\n" * 3, "header=True or header=False", {"header": True}, [[0.5, 2.5]] * 3),
    ("400nm,410nm\n0.5,2\n", "header=True or header=False", {"header": True}, [[0.5, 2]]),
    ('"a" "b"\n' + '"7" 0.5 2\n' * 3, "row names, pass header=True", {"header": True}, [[0.5, 2]] * 3),
    ("Report\na\tb\n5\t2\n3\t4\n", "skip_lines=1", {"skip_lines": 1}, [[5, 2], [3, 4]]),
    ("a,2020\n0.5,2\n", "header=True or header=False", {"header": True}, [[0.5, 2]]),
    ("a;b\n1,234;5\n", "'1,234' could be.*decimal=','", {"decimal": ","}, [[1.234, 5]]),
    ("a;b\n1.234;5\n", r"'1.234' could be.*decimal='\.'", {"decimal": "."}, [[1.234, 5]]),
    ("Report\n\na,b\n5,2\n3,4\n", "skip_lines=2", {"skip_lines": 2}, [[5, 2], [3, 4]]),
    ("Report,\n5,2\n3,4\n", "skip_lines=1", {"skip_lines": 1}, [[5, 2], [3, 4]]),
    ("Report\nToday\n5,2\n3,4\n6,7\n", "skip_lines=2", {"skip_lines": 2}, [[5, 2], [3, 4], [6, 7]]),
    ("Report,\na,b\n5,2\n3,4\n", "skip_lines=1", {"skip_lines": 1}, [[5, 2], [3, 4]]),
    ("Report,,\nDay,7,\n,,\na,b,c\n5,2,1\n", "skip_lines=3", {"skip_lines": 3}, [[5, 2, 1]]),
    ("a\n0,5\n1,5\n2,5\n", "delimiter=';'", {"delimiter": ";"}, [[0.5], [1.5], [2.5]]),
    ("3,5\n0,05\n", "one number or two", {"decimal": ","}, [[3.5], [0.05]]),
    ("2024,01\n2025,12\n", "one number or two", {"delimiter": ","}, [[2024, 1], [2025, 12]]),
    ("0.5   8\t3\n2.5   8\t4\n", "delimiter=' '", {"delimiter": " "}, [[0.5, 8, 3], [2.5, 8, 4]]),
    ("1 1:5 2:3\n1 1:2 2:4\n", "format='libsvm'", {"format": "libsvm"}, [[5, 3], [2, 4]]),
    ("é,b\n1,2\n".encode("cp1252"), "text_encoding='cp1252'", {"text_encoding": "cp1252"}, [[1, 2]]),
    ("a,b\n1,2\n".encode("utf-16"), "text_encoding='utf-16'", {"text_encoding": "utf-16"}, [[1, 2]]),
]


@pytest.mark.parametrize(("text", "message", "option", "rows"), AMBIGUOUS)
def test_the_message_names_the_option_that_settles_it(text_file, text, message, option, rows):
    with pytest.raises(ValueError, match=message):
        read(text_file(text))
    assert read(text_file(text), **option) == rows


@pytest.mark.parametrize("first", ["?,?,a", "?,2,cat", "NA,NA,cat", ",,cat", "1.2.3,4,cat", "nan,inf,cat"])
def test_a_bad_first_row_is_not_taken_for_a_header(text_file, first):
    with pytest.raises(ValueError, match=r"row 0 \(line 1\)"):
        read(text_file(f"{first}\n5,2,dog\n3,4,cat\n"), label=2)


def test_a_first_row_of_question_marks_is_a_row(text_file):
    with pytest.warns(UserWarning, match="filled 2"):
        assert read(text_file("?,?,a\n5,2,b\n"), label=-1, nulls="fill") == ([[0, 0], [5, 2]], ["a", "b"])


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        ("01 1 1.1 1.10", ["01", "1", "1.1", "1.10"]),
        ("007 7", ["007", "7"]),
        ("1e2 1E2", ["1e2", "1E2"]),
        ("1 cat", ["1", "cat"]),
        ("01 02 02", [1, 2, 2]),
        ("+1 1 1.0 -1", [1, 1, 1, -1]),
        ("0.00 -0.00 1.50", [0, 0, 1.5]),
    ],
)
def test_labels_that_differ_stay_different(text_file, small_pieces, written, labels):
    lines = [f"0.5,{label}\n" * 60 for label in written.split()]
    files = [text_file("a,kind\n" + line, f"{k}.csv") for k, line in enumerate(lines)]
    for source in (text_file("a,kind\n" + "".join(lines)), files):
        assert read(source, label="kind")[1][::60] == labels


@pytest.mark.parametrize("first", ["1.2.3,4%,cat", "-,-,bird", "missing,missing,bird", "x,y,cat", "?,none,bird"])
def test_a_first_row_of_malformed_numbers_must_be_settled(text_file, first):
    path = text_file(f"{first}\n5,2,dog\n3,4,cat\n")
    with pytest.raises(ValueError, match="header=True or header=False"):
        read(path, label=2)
    with pytest.raises(ValueError, match=r"row 0 \(line 1\)"):
        read(path, label=2, header=False)


def test_a_text_label_does_not_make_a_header(text_file):
    assert read(text_file("5,2,cat\n3,4,dog\n"), label=-1) == ([[5, 2], [3, 4]], ["cat", "dog"])


@pytest.mark.parametrize(("last", "value"), [("8", 8), ("0,5", 0.5), ("cat", "cat")])
def test_types_that_change_after_the_first_block(text_file, small_pieces, last, value):
    features, labels = read(text_file("a;kind\n" + "7;7\n" * 300 + f"2,5;{last}\n"), label="kind")
    assert features == [[7]] * 300 + [[2.5]]
    assert labels == [type(value)(7)] * 300 + [value]
    assert set(map(type, labels)) == {type(value)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a,b\n0.5,"1,234.5"\n2,3\n', r"row 0 \(line 2\), column 'b': '1,234.5' is not a number"),
        ("a;b\n0,5;3\n2;1.600\n", r"row 1 \(line 3\), column 'b': '1.600' is not a number"),
        ("a,b\n5,2\n,\n3,4\n", r"row 1 \(line 3\), column 'a': the value is missing"),
        ('a\n5\n""\n3\n', r"row 1 \(line 3\), column 'a': the value is missing"),
        ("a,b\n5,2\n\n3,4\n\nx,2\n", r"row 2 \(line 6\), column 'a': 'x'"),
        ("a,b,\n5,2,\n,\n3,4,\n", r"row 1 \(line 3\), column 'a': the value is missing"),
        ("a,b\n5,2\n\n3\n", r"row 1 \(line 4\), column 'b': the row has 1 values, where 2"),
        ("a,b,\n" + "5,2,\n" * 40 + "5,2,9\n", r"row 40 \(line 42\): the row has 3 values, where 2"),
        ("a,b\n5,2\n3,4,5\n", r"row 1 \(line 3\): the row has 3 values, where 2"),
        ('a,b\n5,"2\n3,4\n', "line 2: a quote is out of place"),
        ('a,b\n5,"2\n3,"4\n6,7\n', "line 2: a quote is out of place"),
        ("a,b\n5,1e999\n", "column 'b': inf is not finite"),
    ],
)
def test_faults_are_placed(text_file, text, message):
    with pytest.raises(ValueError, match=message):
        read(text_file(text))


def test_lines_are_counted_through_quoted_line_breaks(text_file, small_pieces):
    path = text_file("a,name\n" + '1.5,"x\ny"\n\n' * 100 + "oops,z\n")
    with pytest.raises(ValueError, match=r"row 100 \(line 302\), column 'a': 'oops'"):
        read(path, label="name")


def test_accents_match_however_they_are_typed(text_file):
    path = text_file("a,e\u0301tat\n5,e\u0301\n3,\xe9\n")
    assert read(path, label="\xc9tat") == ([[5], [3]], ["\xe9"] * 2)


def test_a_file_of_only_a_header_among_others(text_file):
    assert read([text_file("a,kind\n", "1.csv"), text_file("a,kind\n5,cat\n")], label="kind") == ([[5]], ["cat"])


def test_what_numpy_and_get_dummies_write(tmp_path):
    np.savetxt(tmp_path / "x.txt", ROWS)
    assert read(tmp_path / "x.txt") == ROWS
    np.savetxt(tmp_path / "x.csv", ROWS, delimiter=",", header="a,b")
    assert read(tmp_path / "x.csv", columns=["a", "b"]) == ROWS
    np.savetxt(tmp_path / "x.txt", ROWS, header="a b")
    assert read(tmp_path / "x.txt", columns=["a", "b"]) == ROWS
    pd.get_dummies(pd.Series(["p", "q"])).to_csv(tmp_path / "x.csv", index=False)
    assert read(tmp_path / "x.csv") == [[1, 0], [0, 1]]


@settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(body=st.lists(st.sampled_from(["7", "8", "a", ",", ",", '"', '""', "\n", "\n5,b\n", "\n6,"]), max_size=25))
def test_odd_lines_are_split_as_the_csv_module_splits_them(text_file, body):
    path = text_file("v,name\n" + "5,a\n" * 25 + "".join(body) + "\n5,a\n")
    try:
        rows = [row for row in csv.reader(path.read_text().splitlines(True), strict=True) if row]
    except csv.Error:
        with pytest.raises(ValueError, match="a quote is out of place"):
            read(path, label="name", nulls="skip")
        return
    good = [row for row in rows[1:] if len(row) > 1 and row[0].strip().isdecimal() and row[1].strip()]
    good = [row for row in good if not any(row[2:])]
    with warnings.catch_warnings(action="ignore"):
        found = read(path, label="name", nulls="skip", dtype="float64")
    assert found == ([[float(row[0])] for row in good], [row[1].strip() for row in good])
