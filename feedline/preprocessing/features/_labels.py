"""Columns of labels: dictionary-encoded text, so that the work is done once for each distinct value."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._support.arrays import looked_up
from feedline._table import as_text

_LABELS = pa.dictionary(pa.int32(), pa.large_string())
_ZERO_FRACTION = re.compile(r"(?<=\d)\.0+$")


def parse_labels(column: pa.Array) -> pa.DictionaryArray:
    """Labels as they are spelled, less what no reader can see: outer spaces, and how an accent was typed."""
    text = as_text(column)
    if pa.types.is_decimal(column.type):  # A frame's decimals take the scale of the others in their partition.
        text = pc.replace_substring_regex(text, r"\.0+$|(\.\d*[1-9])0+$", r"\1")
    labels = text if pa.types.is_dictionary(text.type) else text.dictionary_encode()
    words = pc.utf8_trim_whitespace(labels.dictionary)
    if pc.all(pc.string_is_ascii(words)).as_py() is False:
        words = pc.utf8_normalize(words, "NFC")
    if not words.equals(labels.dictionary):
        distinct = as_text(words).dictionary_encode()
        labels = pa.DictionaryArray.from_arrays(distinct.indices.take(labels.indices), distinct.dictionary)
    return labels.cast(_LABELS)


def look_up(labels: pa.DictionaryArray, codes_of: Callable[[pa.Array], np.ndarray], missing: int) -> np.ndarray:
    """Each row's code, where `codes_of` gives the codes of distinct labels."""
    if len(labels) < len(labels.dictionary):  # a short slice of a long column
        labels = labels.dictionary_decode().dictionary_encode()
    return looked_up(codes_of(labels.dictionary), labels.indices, missing)


def without_zero_fraction(label: str) -> str:
    """`7.0` as `7`: tools write whole numbers that way once their column has a blank."""
    return _ZERO_FRACTION.sub("", label)
