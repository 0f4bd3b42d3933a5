"""Text into lists of tokens. Tokens are dictionary-encoded, so later work is done once for each distinct one."""

from __future__ import annotations

import ast
import re
import unicodedata
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._table import plain_text
from feedline.preprocessing.features._lists import as_lists, is_list, lengths_of, nulls_of, rows_of

Tokenizer = Literal["space", "space_punct", "characters", "comma", "underscore", "untokenized", "stripped"]

# What a character does: part tokens, join its like in one token, or make a token by itself.
_GAP, _JOINS, _ALONE = 0, 1, 2
SEPARATORS = {"comma": ",", "underscore": "_"}

_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?[0-9]+(?:\.[0-9]+)?"""
_ENTRY = f"(?:{_ITEM}|None|null|nan)"
PRINTED_LIST = rf"^(?:[\[({{]\s*(?:{_ENTRY}(?:[,\s]+{_ENTRY})*,?)?\s*[\])}}]|set\(\))$"


def tokenize(column: pa.Array, tokenizer: Tokenizer, *, lowercase: bool, printed_lists: bool) -> pa.ListArray:
    """A column of text, or of ready lists, as list<dictionary<int32, string>>.

    With `printed_lists`, text such as `['a', 'b']`, which is how a list is saved in a CSV file, is that list.
    """
    if not is_list(column):
        column = plain_text(column)
        if printed_lists and pc.any(pc.match_substring_regex(column, r"^([\[({]|set\()")).as_py():
            column = _read_printed_lists(column, tokenizer)
    tokens, lengths = _items(column) if is_list(column) else _split(column, tokenizer)
    if lowercase:
        lowered = pc.utf8_lower(tokens.dictionary).dictionary_encode()
        tokens = pa.DictionaryArray.from_arrays(lowered.indices.take(tokens.indices), lowered.dictionary, safe=False)
    return as_lists(tokens, lengths, nulls_of(column))


def _split(text: pa.StringArray, tokenizer: Tokenizer) -> tuple[pa.DictionaryArray, np.ndarray]:
    text = text.fill_null("")
    if tokenizer in SEPARATORS:
        pieces = pc.split_pattern(text, SEPARATORS[tokenizer])
        return _items(as_lists(pc.utf8_trim_whitespace(pieces.flatten()), lengths_of(pieces)))
    if tokenizer in ("untokenized", "stripped"):
        whole = pc.utf8_trim_whitespace(text) if tokenizer == "stripped" else text
        return _items(as_lists(whole, np.ones(len(text), np.int32)))
    return _split_by_role(text, tokenizer)


def _items(lists: pa.Array) -> tuple[pa.DictionaryArray, np.ndarray]:
    """The items that are not blank, and how many each row has."""
    items, lengths = lists.flatten(), lengths_of(lists)
    if not pa.types.is_string(items.type):
        items = plain_text(items)
    kept = pc.not_equal(items, "").fill_null(False)
    if kept.false_count:
        lengths = np.bincount(rows_of(lengths)[kept.to_numpy(zero_copy_only=False)], minlength=len(lengths))
        items = items.filter(kept)
    return items.dictionary_encode(), lengths


def _read_printed_lists(text: pa.StringArray, tokenizer: Tokenizer) -> pa.ListArray:
    tokens, lengths = _split(text, tokenizer)
    split = as_lists(tokens.dictionary_decode(), lengths, nulls_of(text))
    printed = pc.match_substring_regex(text, PRINTED_LIST).fill_null(False)
    distinct = text.filter(printed).dictionary_encode()
    lists = [[_unquoted(item) for item in re.findall(_ITEM, each)] for each in distinct.dictionary.to_pylist()]
    chosen = np.arange(len(text))
    chosen[printed.to_numpy(zero_copy_only=False)] = len(text) + distinct.indices.to_numpy()
    return pa.concat_arrays([split, pa.array(lists, split.type)]).take(chosen)


def _unquoted(item: str) -> str:
    if item[0] not in "'\"":
        return item.removesuffix(".0")
    try:
        # JSON spells a rare character as two UTF-16 halves, which Python's literals leave apart.
        return ast.literal_eval(item).encode("utf-16", "surrogatepass").decode("utf-16") if "\\" in item else item[1:-1]
    except (SyntaxError, ValueError):
        return item[1:-1]


def _role(character: str, tokenizer: str) -> int:
    if tokenizer == "characters":
        return _ALONE
    if character.isspace():
        return _GAP
    # Marks are part of their words, or no word of Hindi would stay whole.
    wordy = character.isalnum() or character == "_" or unicodedata.category(character).startswith("M")
    return _JOINS if wordy or tokenizer == "space" else _ALONE


_ASCII_ROLES = {
    name: bytes(_role(chr(byte), name) for byte in range(128)).ljust(256)
    for name in ("space", "space_punct", "characters")
}


def _split_by_role(text: pa.StringArray, tokenizer: str) -> tuple[pa.DictionaryArray, np.ndarray]:
    """Cut all rows' bytes wherever their role changes. Several times as fast as a regular expression."""
    if not len(text):
        return text.dictionary_encode(), np.zeros(0, np.int32)
    offsets = np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)
    data = bytearray(memoryview(text.buffers()[2] or b"")[offsets[0] : offsets[-1]])
    offsets = offsets - offsets[0]
    roles = np.frombuffer(data.translate(_ASCII_ROLES[tokenizer]), np.uint8)
    inside = np.empty(0, np.intp) if data.isascii() else _mend_wide_characters(data, roles, tokenizer)

    cut = np.ones(len(data) + 1, bool)
    np.not_equal(roles[1:], roles[:-1], out=cut[1:-1])
    cut[:-1] |= roles == _ALONE
    cut[inside] = False
    cut[offsets] = True
    edges = np.flatnonzero(cut)
    is_token = roles.take(edges[:-1]) != _GAP

    # The gaps become nulls, so that the tokens are hashed where they lie.
    buffers = [np.packbits(is_token, bitorder="little"), edges.astype(np.int32), data]
    pieces = pa.Array.from_buffers(pa.string(), len(is_token), [pa.py_buffer(each) for each in buffers])
    encoded = pieces.dictionary_encode()
    places = np.flatnonzero(is_token)
    indexes = np.frombuffer(encoded.indices.buffers()[1] or b"", np.int32, len(is_token)).take(places)
    lengths = np.diff(np.searchsorted(edges.take(places), offsets))
    return pa.DictionaryArray.from_arrays(pa.array(indexes), encoded.dictionary, safe=False), lengths


def _mend_wide_characters(data: bytearray, roles: np.ndarray, tokenizer: str) -> np.ndarray:
    """Give each byte beyond ASCII its character's role. Returns the places of those that begin no character."""
    everything = np.frombuffer(data, np.uint8)
    places = np.flatnonzero(everything >= 0x80)
    wide = everything[places]
    begins = wide >= 0xC0
    points = np.frombuffer(wide.tobytes().decode().encode("utf-32-le"), np.uint32)
    present = np.flatnonzero(np.bincount(points))
    role_of = np.zeros(present[-1] + 1, np.uint8)
    role_of[present] = [_role(chr(point), tokenizer) for point in present]
    roles[places] = role_of[points][begins.cumsum() - 1]
    return places[~begins]
