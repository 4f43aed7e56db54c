"""Arrow arrays as NumPy values that are masked where one is missing, and text as numbers."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qdp_plugins.data.columns import NULLS
from qdp_plugins.data.table import TEXT

INTEGER, FLOAT = np.dtype(np.int64), np.dtype(np.float64)
_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)$"


def from_arrow(values: pa.Array) -> np.ndarray:
    """In their own type, so that integers stay exact beside nulls."""
    if not values.null_count or pa.types.is_floating(values.type):
        return values.to_numpy(zero_copy_only=False)
    filled = values.fill_null(pa.scalar(0).cast(values.type)).to_numpy(zero_copy_only=False)
    return np.ma.array(filled, mask=values.is_null().to_numpy(zero_copy_only=False))


def parse(texts: pa.Array, dtype: np.dtype, decimal: str = ".", missing: str = "") -> np.ndarray:
    """A text that is empty or `missing`, or no number where one is wanted, is masked."""
    if dtype == TEXT:
        # An accent can be typed in two ways, which must not make two classes.
        coded = texts.dictionary_encode()
        words = np.array([unicodedata.normalize("NFC", word.strip()) for word in coded.dictionary.to_pylist()], TEXT)
        return np.ma.masked_where((words == "") | (words == missing), words)[coded.indices.to_numpy()]
    pointed, kind = _with_points(texts, decimal), pa.from_numpy_dtype(dtype)
    try:
        return from_arrow(pointed.cast(kind))
    except pa.ArrowInvalid:
        pointed = _tidied(pointed)
        return from_arrow(pc.if_else(pc.match_substring_regex(pointed, _NUMBER), pointed, None).cast(kind))


def narrowest(texts: pa.Array, decimal: str) -> np.dtype:
    """INTEGER, FLOAT or TEXT: the first that holds every value."""
    texts = _tidied(_with_points(texts, decimal))
    texts = texts.filter(pc.invert(pc.is_in(texts, pa.array(NULLS))))
    if not pc.all(pc.match_substring_regex(texts, _NUMBER), min_count=0).as_py():
        return TEXT
    try:
        texts.cast(pa.int64())
    except pa.ArrowInvalid:  # integers too long for 64 bits are names, which a float would round
        return TEXT if pc.all(pc.match_substring_regex(texts, r"^-?\d+$")).as_py() else FLOAT
    return INTEGER


def _with_points(texts: pa.Array, decimal: str) -> pa.Array:
    """Beside decimal commas a point marks thousands, so it must not pass for a decimal point."""
    return texts if decimal == "." else pc.replace_substring(pc.replace_substring(texts, ".", "'"), decimal, ".")


def _tidied(texts: pa.Array) -> pa.Array:
    texts = pc.replace_substring(pc.utf8_trim_whitespace(texts), "\N{MINUS SIGN}", "-")
    texts = pc.if_else(pc.match_substring_regex(texts, r"^\+[\d.]"), pc.utf8_slice_codeunits(texts, 1), texts)
    for word, digit in (("true", "1"), ("false", "0")):
        texts = pc.if_else(pc.is_in(texts, pa.array([word, word.title(), word.upper()])), digit, texts)
    return texts
