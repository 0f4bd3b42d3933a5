"""The tasks of outputs that have several values a row."""

from __future__ import annotations

import math

import numpy as np
import pyarrow as pa

from feedline._support.torch import Tensor, functional, torch
from feedline.metrics import Mean
from feedline.models._tasks import Tally, Task


class TensorTask(Task):
    """Regression on a whole tensor: a vector, a time series, or a user's own type."""

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        return functional.mse_loss(output, target.to(output.dtype))

    def predictions(self, output: Tensor) -> dict[str, pa.Array]:
        return {"predictions": self.feature.decode(output.numpy())}

    def naive_output(self) -> Tensor:
        return torch.full(self.shape, float(self.feature.metadata.get("encoded_mean", 0)))

    def new_tally(self) -> Tally:
        return {"squared": Mean(), "absolute": Mean()}

    def count(self, tally: Tally, output: Tensor, target: Tensor) -> None:
        residuals = (target.double() - output.double()).numpy()
        tally["squared"].add(residuals * residuals)
        tally["absolute"].add(np.abs(residuals))

    def metrics(self, tally: Tally) -> dict[str, float | None]:
        squared = tally["squared"].result()
        return {"rmse": None if squared is None else math.sqrt(squared), "mae": tally["absolute"].result()}


class SetTask(Task):
    """A logit for each token of the vocabulary."""

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        total = functional.binary_cross_entropy_with_logits(output, target.to(output.dtype), reduction="sum")
        return total / len(target)

    def predictions(self, output: Tensor) -> dict[str, pa.Array]:
        return {"predictions": self.feature.decode(output.numpy() > 0)}

    def naive_output(self) -> Tensor:
        return (torch.tensor(self.feature.metadata["counts"]) / max(self.feature.metadata["rows"], 1)).logit(eps=1e-6)

    def new_tally(self) -> Tally:
        return {"jaccard": Mean()}

    def count(self, tally: Tally, output: Tensor, target: Tensor) -> None:
        chosen, actual = output.numpy() > 0, target.numpy() > 0
        chosen[:, 0] = False  # the unknown token is never predicted
        shared, either = (chosen & actual).sum(axis=1), (chosen | actual).sum(axis=1)
        tally["jaccard"].add(np.divide(shared, either, out=np.ones(len(either)), where=either > 0))


class SequenceTask(Task):
    """Logits over the vocabulary for each position. Padding counts for nothing in the metrics."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.feature.spec.shape, self.feature.metadata["vocab_size"])

    def target(self, given: Tensor) -> Tensor:
        return given.long()

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        # Padding is learned too: it is how a network says where left-padded or pretrained tokens lie.
        return functional.cross_entropy(output.flatten(0, 1), target.flatten())

    def predictions(self, output: Tensor) -> dict[str, pa.Array]:
        return {"predictions": self.feature.decode(output.argmax(dim=2).numpy())}

    def naive_output(self) -> Tensor:
        counts = self.feature.metadata.get("counts", [1] * self.shape[1])
        return torch.tensor(counts).add(1).log().expand(self.shape)

    def new_tally(self) -> Tally:
        return {"token_accuracy": Mean(), "sequence_accuracy": Mean()}

    def count(self, tally: Tally, output: Tensor, target: Tensor) -> None:
        right, real = (output.argmax(dim=2) == target).numpy(), (target != self.feature.metadata["pad_idx"]).numpy()
        tally["token_accuracy"].add(right[real])
        tally["sequence_accuracy"].add((right | ~real).all(axis=1))
