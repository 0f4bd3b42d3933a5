"""The tasks of outputs that are lists of tokens."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from feedline.metrics._accumulators import Accumulator, MaskedMean
from feedline.metrics._metric import Metric
from feedline.metrics._readers import Reader
from feedline.metrics._tasks import LogitsTask, SoftmaxTask


class SetTask(LogitsTask):
    """A logit for each token of the vocabulary."""

    criterion = "multilabel"

    def choose(self, output: np.ndarray) -> np.ndarray:
        chosen = super().choose(output)
        chosen[:, 0] = False  # the unknown token is never predicted
        return chosen

    def predictions(self, output: np.ndarray) -> dict[str, pa.Array]:
        return {"predictions": self.feature.decode(super().choose(output))}

    def naive_output(self) -> np.ndarray:
        return self.logits_of(np.array(self.feature.metadata["counts"]) / max(self.feature.metadata["rows"], 1))

    def built_in(self) -> dict[str, Any]:
        return {"jaccard": _Jaccard()}


class SequenceTask(SoftmaxTask):
    """Logits over the vocabulary for each position.

    Padding counts for nothing in the built-in metrics. It is learned, though: it is how a model says where
    left-padded or pretrained tokens lie.
    """

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.feature.spec.shape, self.feature.metadata["vocab_size"])

    def predictions(self, output: np.ndarray) -> dict[str, pa.Array]:
        return {"predictions": self.feature.decode(self.choose(output))}

    def naive_output(self) -> np.ndarray:
        return np.broadcast_to(np.log1p(self.feature.metadata.get("counts", [1] * self.shape[1])), self.shape)

    def built_in(self) -> dict[str, Any]:
        padding = self.feature.metadata["pad_idx"]
        return {"token_accuracy": _TokenAccuracy(padding), "sequence_accuracy": _SequenceAccuracy(padding)}


class _Jaccard(Metric):
    higher_is_better = True
    reads = "classes"

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        shared, either = (output & target).sum(axis=1), (output | target).sum(axis=1)
        return np.divide(shared, either, out=np.ones(len(either)), where=either > 0)


class _SequenceAccuracy(Metric):
    higher_is_better = True
    reads = "classes"

    def __init__(self, padding: int) -> None:
        self._padding = padding

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return ((output == target) | (target == self._padding)).all(axis=1)


class _TokenAccuracy(_SequenceAccuracy):
    reads = "classes"

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return output == target, target != self._padding

    def new_accumulator(self, reader: Reader) -> Accumulator:
        return MaskedMean()
