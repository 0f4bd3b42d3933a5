import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, strategies as st

from feedline.preprocessing.features._tokens import tokenize

REFERENCES = {
    "space": str.split,
    "space_punct": re.compile(r"\w+|[^\w\s]").findall,
    "characters": list,
    "comma": lambda text: [piece.strip() for piece in text.split(",") if piece.strip()],
    "underscore": lambda text: [piece.strip() for piece in text.split("_") if piece.strip()],
    "untokenized": lambda text: [text],
    "stripped": lambda text: [text.strip()] if text.strip() else [],
}
TEXTS = st.lists(
    st.none() | st.text("ab7_,.!' \t\né東²“£😀\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}", max_size=12), max_size=8
)


def tokens(values, tokenizer="space", lowercase=False):
    return tokenize(pa.array(values), tokenizer, lowercase=lowercase, printed_lists=True).to_pylist()


@pytest.mark.parametrize("tokenizer", REFERENCES)
@given(texts=TEXTS, start=st.integers(0, 2))
def test_agrees_with_plain_python_on_any_slice(tokenizer, texts, start):
    found = tokenize(pa.array(texts, pa.string())[start:], tokenizer, lowercase=False, printed_lists=True)
    found.validate(full=True)
    assert found.to_pylist() == [REFERENCES[tokenizer](text) if text else None for text in texts[start:]]


def test_marks_stay_in_their_words():
    assert tokens(["नमस्ते, दुनिया"], "space_punct") == [["नमस्ते", ",", "दुनिया"]]


def test_lowercase_joins_spellings():
    assert tokens(["ÉCOLE école A"], lowercase=True) == [["école", "école", "a"]]


def test_lists_are_taken_as_they_are():
    assert tokens([["new york", None, ""], None, []]) == [["new york"], None, []]
    assert tokens([[1.0, 22.0]]) == tokens([[1, 22]]) == tokens(["1 22"]) == tokens(["[1, 22]"]) == [["1", "22"]]


@pytest.mark.parametrize(
    "printed", [str, lambda items: str(np.array(items)), lambda items: pd.Series(items).to_json(orient="values")]
)
def test_a_printed_list_is_that_list(printed):
    items = ["new york", "it's", 'a "b", c', "naïve 😀"]
    assert tokens([printed(items), "[a] b", None, "[]"]) == [items, ["[a]", "b"], None, []]
