import shutil

import numpy as np
import pytest
import tokenizers

from feedline.errors import ConfigError
from tests.fitting import fitted, tensors

EOS, SOS, PAD, UNK = range(4)
TEXTS = ["b a, b", "c b", "a", None]


def test_vocabulary_is_reserved_symbols_then_falling_count_then_value():
    metadata = fitted("text", TEXTS).metadata
    assert metadata["idx2str"] == ["<EOS>", "<SOS>", "<PAD>", "<UNK>", "b", "a", ",", "c"]
    assert (metadata["vocab_size"], metadata["max_sequence_length"]) == (8, 6)
    assert fitted("text", TEXTS, most_common=3).metadata["idx2str"][4:] == ["b", "a", ","]


def test_rows_are_marked_padded_and_cut():
    assert tensors(fitted("text", TEXTS), ["a new", None, " ", "a a a a a a"]).tolist() == [
        [SOS, 5, UNK, EOS, PAD, PAD],
        [SOS, UNK, EOS, PAD, PAD, PAD],
        [SOS, UNK, EOS, PAD, PAD, PAD],
        [SOS, 5, 5, 5, 5, 5],
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"padding": "left", "max_sequence_length": 4}, [[PAD, SOS, 5, EOS], [PAD, SOS, UNK, EOS]]),
        ({"sequence_length": 2}, [[SOS, 5], [SOS, UNK]]),
        ({"sequence_length": 7, "fill_value": "b c"}, [[SOS, 5, EOS, *[PAD] * 4], [SOS, 4, 7, EOS, *[PAD] * 3]]),
    ],
)
def test_options(options, expected):
    assert tensors(fitted("text", TEXTS, **options), ["a", None]).tolist() == expected


@pytest.mark.parametrize("copies", [1, 1000])
def test_text_that_spells_a_reserved_symbol_is_unknown(copies):
    feature = fitted("sequence", ["<PAD> <EOS> a"], most_common=1)
    assert feature.metadata["idx2str"][4:] == ["a"]
    assert tensors(feature, ["<PAD> z a"] * copies).tolist() == [[SOS, UNK, UNK, 4, EOS]] * copies


def test_decoding_gives_tokens_or_text_up_to_the_end():
    ids = np.array([[SOS, 4, 5, EOS, 4], [PAD, SOS, UNK, 4, 4]])
    assert fitted("sequence", ["a a b"]).decode(ids).to_pylist() == [["a", "b"], ["<UNK>", "a", "a"]]
    assert fitted("text", ["a a b"]).decode(ids).to_pylist() == ["a b", "<UNK> a a"]


def test_a_column_without_tokens_is_a_concern():
    feature = fitted("text", [None, None])
    assert feature.concerns()
    assert tensors(feature, ["a"]).tolist() == [[SOS, UNK, EOS]]


def save_tokenizer(folder, words):
    folder.mkdir(exist_ok=True)
    vocabulary = {token: index for index, token in enumerate(["[UNK]", "[PAD]", *words])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(folder / "tokenizer.json")
    return str(folder)


def test_a_pretrained_tokenizer_keeps_its_ids_and_outlives_its_folder(tmp_path):
    folder = save_tokenizer(tmp_path / "tiny", ["play", "##ing", "cat"])
    feature = fitted("text", ["cat playing", "cat"], tokenizer="hf_tokenizer", pretrained_model_name_or_path=folder)
    shutil.rmtree(folder)
    found = tensors(feature, ["playing", "dog", None, "cat cat cat cat"])
    assert found.tolist() == [[2, 3, 1], [0, 1, 1], [1, 1, 1], [4, 4, 4]]
    assert feature.metadata["vocab_size"] == 5


def test_a_changed_tokenizer_is_another_definition(tmp_path):
    first, second = (
        fitted("text", ["a"], pretrained_model_name_or_path=save_tokenizer(tmp_path, [word])) for word in "ab"
    )
    assert first.definition() != second.definition()


def test_tokenizer_mistakes_are_named(tmp_path):
    with pytest.raises(ConfigError, match="go together"):
        fitted("text", ["a"], tokenizer="hf_tokenizer")
    with pytest.raises(ConfigError, match=r"no .*tokenizer\.json"):
        fitted("text", ["a"], pretrained_model_name_or_path=str(tmp_path))
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(ConfigError, match="cannot be read"):
        fitted("text", ["a"], pretrained_model_name_or_path=str(tmp_path))
