"""The encoders of text, which drop parts of it out in training."""

import math
from collections.abc import Callable

import numpy as np

from feedline._support.torch import Tensor, functional, torch
from feedline.models.network._encoders import Encoder
from feedline.models.network._rowwise import Table
from feedline.preprocessing import FEATURES, Feature

_WIDTH = 128
_STEM_LETTERS = 4
_MOST_PAIRS = 65_521
_MIXER = 1_000_003
_PACE = 30.0
_DROPOUT = 0.6
_PAIR = 0.5
_SENTENCE_LENGTH = 2.0
_SENTENCE_DROPOUT = 0.5


def text_encoder_for(feature: Feature) -> Encoder | None:
    if getattr(feature.options, "embedding_model", None):
        return SentenceEncoder(feature)
    return WordEncoder(feature) if isinstance(feature, FEATURES["text"]) else None


class SentenceEncoder(Encoder):
    """Passes a pretrained model's vector on whole. In standard units, or without dropout, it is learned by heart."""

    def __init__(self, feature: Feature) -> None:
        super().__init__()
        self.width = feature.spec.shape[0]

    def forward(self, vectors: Tensor, dropout: Callable[[Tensor, float], Tensor]) -> Tensor:
        return dropout(vectors * _SENTENCE_LENGTH, _SENTENCE_DROPOUT)


class WordEncoder(Encoder):
    """Text as TF-IDF sees it, with an embedding where that has a coefficient.

    It pools those of the words, their beginnings, and hashed pairs of neighbours. Rarer words count for more.
    """

    terms: Tensor
    rarity: Tensor
    width = _WIDTH

    def __init__(self, feature: Feature) -> None:
        super().__init__()
        self._padding, size = feature.metadata["pad_idx"], feature.metadata["vocab_size"]
        words = [token.lower() for token in feature.metadata["idx2str"]]
        numbers: dict[tuple[bool, str], int] = {}
        terms = [[numbers.setdefault(each, len(numbers)) for each in _terms_of(word)] for word in words]
        counts = np.array(feature.metadata.get("counts") or [0] * size, np.float64)
        uses = np.bincount(np.ravel(terms), counts.repeat(2))[np.array(terms)]
        rarity = np.log(math.e + counts.sum() / (10 + 10 * uses))
        rarity[self._padding] = 0
        self.register_buffer("terms", torch.tensor(terms), persistent=False)
        self.register_buffer("rarity", torch.tensor(rarity, dtype=torch.float32), persistent=False)
        self._first_pair, self._pairs = len(numbers), min(_MOST_PAIRS, 4 * size * size + 1)
        self.embeddings = Table(self._first_pair + self._pairs, _WIDTH, _PACE)

    def forward(self, ids: Tensor, dropout: Callable[[Tensor, float], Tensor]) -> Tensor:
        terms, rarity = self.terms[ids], self.rarity[ids]
        words, own = terms[:, :, 0], rarity[:, :, 0]
        pairs = (words[:, :-1] * _MIXER + words[:, 1:]) % self._pairs + self._first_pair
        weights = torch.cat([rarity.flatten(1), _PAIR * (own[:, :-1] * own[:, 1:]).sqrt()], dim=1)
        weights = dropout(functional.normalize(weights, dim=1), _DROPOUT)
        return self.embeddings.pool(torch.cat([terms.flatten(1), pairs], dim=1), weights)


def _terms_of(word: str) -> list[tuple[bool, str]]:
    return [(False, word), (True, word[:_STEM_LETTERS])]
