"""Hugging Face tokenizers. A fitted feature keeps the whole definition, so a saved run needs no folder or network."""

from __future__ import annotations

import itertools
import json
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._storage import redact
from feedline._support.extras import require
from feedline._table import plain_text
from feedline.errors import ConfigError
from feedline.preprocessing.features._base import Metadata
from feedline.preprocessing.features._lists import as_lists, is_list, lengths_of, nulls_of

_PADDING_TOKENS = ("[PAD]", "<pad>", "<PAD>", "<|pad|>", "<|endoftext|>", "</s>")
_ROWS_AT_ONCE = 4096


def definition_of(name: str) -> str:
    """The text of tokenizer.json, from a folder, that file itself, or a name on the Hub."""
    path = Path(os.path.expanduser(name))
    file = path / "tokenizer.json" if path.is_dir() else path
    if file.is_file():
        return file.read_text("utf-8")
    if path.is_dir() or path.is_absolute() or name.startswith("."):
        raise ConfigError(f"pretrained_model_name_or_path: there is no {file}. Save the tokenizer there first.")
    return _downloaded(name)


@lru_cache(maxsize=8)
def _downloaded(name: str) -> str:
    tokenizers = require("tokenizers", "tokenizers")
    try:
        return tokenizers.Tokenizer.from_pretrained(name).to_str()
    except Exception as error:  # the Hub's client has many kinds
        reason = redact(str(error)).strip().partition("\n")[0]
        raise ConfigError(
            f"pretrained_model_name_or_path: {name!r} is no folder, and Hugging Face's Hub did not give it: {reason}"
        ) from None


@lru_cache(maxsize=8)
def compiled(definition: str) -> Any:
    tokenizers = require("tokenizers", "tokenizers")
    try:
        return tokenizers.Tokenizer.from_str(definition).compile()
    except ValueError as error:
        raise ConfigError(f"The pretrained tokenizer.json cannot be read: {error}") from None


def pretrained_vocabulary(definition: str) -> Metadata:
    ids = compiled(definition).get_vocab()
    idx2str = [""] * (max(ids.values()) + 1)
    for token, index in ids.items():
        idx2str[index] = token
    stated = (json.loads(definition).get("padding") or {}).get("pad_token")
    padding = next((ids[token] for token in (stated, *_PADDING_TOKENS) if token in ids), len(idx2str))
    if padding == len(idx2str):
        idx2str.append("<PAD>")
    return {"idx2str": idx2str, "vocab_size": len(idx2str), "pad_idx": padding, "tokenizer": definition}


def whole_text(column: pa.Array, *, lowercase: bool) -> pa.Array:
    """What a pretrained tokenizer is given. A list's items are joined by spaces."""
    if is_list(column):
        column = pc.binary_join(as_lists(plain_text(column.flatten()), lengths_of(column), nulls_of(column)), " ")
    return pc.utf8_lower(plain_text(column)) if lowercase else plain_text(column)


def pretrained_ids(text: pa.Array, definition: str, longest: int) -> pa.ListArray:
    """Each text's ids as list<int32>. The tokenizer itself shortens long ones, so they keep their closing token."""
    truncation = require("tokenizers", "tokenizers").Truncation(longest)
    tokenizer, filled, rows = compiled(definition), text.fill_null(""), []
    for start in range(0, len(text), _ROWS_AT_ONCE):
        some = filled[start : start + _ROWS_AT_ONCE].to_pylist()
        rows += [each.ids for each in tokenizer.encode_batch(some, padding=None, truncation=truncation)]
    ids = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
    return as_lists(pa.array(ids), np.fromiter(map(len, rows), np.int32), nulls_of(text))
