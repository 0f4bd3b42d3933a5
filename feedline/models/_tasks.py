"""What each type of output asks of a network: its shape, its loss, how to read it and how to score it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pyarrow as pa

from feedline._support.torch import Tensor, functional, torch
from feedline.metrics import Histogram, Mean, RocAuc, Variance
from feedline.preprocessing import Feature

Tally = dict[str, Any]
"""A task's accumulators by name."""

_CLASSES_SHOWN = 20
_RESIDUAL_CELLS = 8192
_CELLS_PER_DEVIATION = 512
_BARS = 40


class Task(ABC):
    def __init__(self, feature: Feature) -> None:
        self.feature = feature

    @property
    def shape(self) -> tuple[int, ...]:
        """The network's output for one row."""
        return self.feature.spec.shape

    def target(self, given: Tensor) -> Tensor:
        """A batch's column as a loss receives it."""
        return given.float()

    @abstractmethod
    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        """The default loss, as a mean over rows."""

    @abstractmethod
    def predictions(self, output: Tensor) -> dict[str, pa.Array]:
        """The columns to show a user, by the end of their names."""

    @abstractmethod
    def naive_output(self) -> Tensor:
        """The best output for a row of which nothing is known."""

    @abstractmethod
    def new_tally(self) -> Tally: ...

    @abstractmethod
    def count(self, tally: Tally, output: Tensor, target: Tensor) -> None: ...

    def metrics(self, tally: Tally) -> dict[str, float | None]:
        return {name: accumulator.result() for name, accumulator in tally.items()}

    def details(self, tally: Tally) -> dict[str, Any]:
        return {}


class BinaryTask(Task):
    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(output, target.to(output.dtype))

    def predictions(self, output: Tensor) -> dict[str, pa.Array]:
        # In float32 every logit past 17 would be a probability of exactly one.
        probability = output.double().sigmoid().numpy()
        return {"predictions": self.feature.decode(output.numpy() > 0), "probability": pa.array(probability)}

    def naive_output(self) -> Tensor:
        return torch.tensor(float(self.feature.metadata["true_share"])).logit(eps=1e-6)

    def new_tally(self) -> Tally:
        return {"confusion": Histogram(4), "roc_auc": RocAuc()}

    def count(self, tally: Tally, output: Tensor, target: Tensor) -> None:
        logits, actual = output.numpy(), target.numpy() > 0.5
        tally["confusion"].add(2 * actual + (logits > 0))
        tally["roc_auc"].add(logits, actual)

    def metrics(self, tally: Tally) -> dict[str, float | None]:
        counts = tally["confusion"].result().reshape(2, 2)
        accuracy = float(counts.trace() / counts.sum()) if counts.any() else None
        return {"accuracy": accuracy, "roc_auc": tally["roc_auc"].result()}

    def details(self, tally: Tally) -> dict[str, Any]:
        labels = [str(label) for label in self.feature.decode(np.array([False, True])).to_pylist()]
        counts = tally["confusion"].result().reshape(2, 2)
        return {"confusion": {"labels": labels, "counts": counts.tolist()}, "roc": tally["roc_auc"].curve()}


class CategoryTask(Task):
    @property
    def shape(self) -> tuple[int, ...]:
        return (self.feature.metadata["vocab_size"],)

    def target(self, given: Tensor) -> Tensor:
        return given.long()

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        return functional.cross_entropy(output, target)

    def _choose(self, output: Tensor) -> Tensor:
        # "Unknown" is an answer only if some training rows had it.
        first = 0 if self.feature.metadata["counts"][0] > 0 or self.shape == (1,) else 1
        return output[:, first:].argmax(dim=1) + first

    def predictions(self, output: Tensor) -> dict[str, pa.Array]:
        chosen = self._choose(output)
        probability = output.softmax(dim=1).gather(1, chosen[:, None])[:, 0].double().numpy()
        return {"predictions": self.feature.decode(chosen.numpy()), "probability": pa.array(probability)}

    def naive_output(self) -> Tensor:
        counts = torch.tensor(self.feature.metadata["counts"], dtype=torch.float64)
        # Where a class was seen just once, others were never seen, and a baseline sure of the opposite loses to noise.
        return counts.clamp(min=0.5 if (counts == 1).any() else 1e-6).log().float()

    def new_tally(self) -> Tally:
        return {"accuracy": Mean(), "confusion": Histogram((_CLASSES_SHOWN + 1) ** 2)}

    def count(self, tally: Tally, output: Tensor, target: Tensor) -> None:
        chosen, actual = self._choose(output).numpy(), target.numpy()
        tally["accuracy"].add(chosen == actual)
        # Indexes go by falling count, so the rare classes are the ones that share index 0's cell.
        row, column = (np.where(indexes > _CLASSES_SHOWN, 0, indexes) for indexes in (actual, chosen))
        tally["confusion"].add(row * (_CLASSES_SHOWN + 1) + column)

    def metrics(self, tally: Tally) -> dict[str, float | None]:
        return {"accuracy": tally["accuracy"].result()}

    def details(self, tally: Tally) -> dict[str, Any]:
        counts = tally["confusion"].result().reshape(_CLASSES_SHOWN + 1, -1)
        shown = list(range(1, min(self.shape[0], _CLASSES_SHOWN + 1)))
        labels = [str(self.feature.metadata["idx2str"][index]) for index in shown]
        if counts[0].any() or counts[:, 0].any():
            shown.append(0)
            labels.append("(other)")
        return {"confusion": {"labels": labels, "counts": counts[np.ix_(shown, shown)].tolist()}}


class NumberTask(Task):
    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        return functional.mse_loss(output, target.to(output.dtype))

    def predictions(self, output: Tensor) -> dict[str, pa.Array]:
        return {"predictions": self.feature.decode(output.numpy())}

    def naive_output(self) -> Tensor:
        return torch.tensor(self.feature.encode(pa.array([self.feature.metadata["mean"]], pa.float64()))[0])

    def new_tally(self) -> Tally:
        return {"squared": Mean(), "absolute": Mean(), "target": Variance(), "residuals": Histogram(_RESIDUAL_CELLS)}

    @property
    def _cell_width(self) -> float:
        return (self.feature.metadata["std"] or 1.0) / _CELLS_PER_DEVIATION

    def count(self, tally: Tally, output: Tensor, target: Tensor) -> None:
        predicted, actual = (np.asarray(self.feature.decode(each.numpy()), np.float64) for each in (output, target))
        residuals = actual - predicted
        tally["squared"].add(residuals * residuals)
        tally["absolute"].add(np.abs(residuals))
        tally["target"].add(actual)
        cells = np.nan_to_num(residuals / self._cell_width + _RESIDUAL_CELLS // 2)
        tally["residuals"].add(cells.clip(0, _RESIDUAL_CELLS - 1).astype(np.int64))

    def metrics(self, tally: Tally) -> dict[str, float | None]:
        squared, variance = tally["squared"].result(), tally["target"].result()
        return {
            "rmse": None if squared is None else math.sqrt(squared),
            "mae": tally["absolute"].result(),
            "r2": 1 - squared / variance if variance else None,
        }

    def details(self, tally: Tally) -> dict[str, Any]:
        counts = tally["residuals"].result()
        if not counts.any():
            return {}
        low, high = np.searchsorted(counts.cumsum(), counts.sum() * np.array([0.005, 0.995]))
        step = (high - low) // _BARS + 1
        edges = np.arange(low, high + step + 1, step)
        bars = np.add.reduceat(counts, [0, *edges[1:-1]])  # the end bars take the tails
        edges = (edges - _RESIDUAL_CELLS // 2) * self._cell_width
        return {"residuals": {"edges": edges.tolist(), "counts": bars.tolist()}}
