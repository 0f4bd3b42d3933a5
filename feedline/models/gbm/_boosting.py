"""One worker's rows, and the boosters that grow trees on them side by side."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline._support.hashing import derive_key, keyed_hash
from feedline.loader import Dataset
from feedline.metrics import Scores
from feedline.models._model import Batch, Training
from feedline.models.gbm import _xgboost
from feedline.models.gbm._bins import FOLDS, MOST_BINS, Binning
from feedline.models.gbm._inputs import Inputs
from feedline.models.gbm._targets import Targets
from feedline.preprocessing import ROW

INHERITED = -1
"""The member to which a warm start's trees belong: all of them."""

_MOST_GROWTH = 3
_BATCH_CELLS = 1 << 21
_LARGEST_BATCH = 1 << 15
_CELLS_FOR_THREADS = 1 << 18


@dataclass(frozen=True)
class Member:
    """How one booster grows its trees. Unlike members make different mistakes, which their mean evens out."""

    max_depth: int
    learning_rate: float
    l2: float = 1.0
    colsample: float = 0.4
    subsample: float = 0.8
    min_child_weight: float = 1.0
    noise: float = 0.0
    """The deviation of a random factor on each gradient. It keeps trees from all choosing the same splits."""
    sees_linear_model: bool = True
    doubling_round: float = 300

    def rate_at(self, done: int) -> float:
        """The rate grows: a noisy table stops while the steps are small, and one that goes on can take larger ones."""
        return self.learning_rate * min(1 + done / self.doubling_round, _MOST_GROWTH)


def batch_rows(training: Training, dataset: Dataset, width: int) -> int:
    """Few enough that the memory for a batch is bounded, and that every worker has one."""
    return min(_LARGEST_BATCH, 1 + _BATCH_CELLS // width, -(-len(dataset) // training.worker.world_size))


class Shard:
    """A worker's share of a data set: its bins, its labels, and each member's scores so far."""

    def __init__(
        self,
        training: Training,
        dataset: Dataset,
        inputs: Inputs,
        binning: Binning,
        first_scores: np.ndarray,
        drift: Callable[[Batch], np.ndarray],
    ) -> None:
        """`first_scores` has a row for each member, and `drift` gives what each row of a batch adds to them."""
        parts, drifts, self._labels = [], [], []
        input_names = {feature.name for feature in dataset.preprocessor.inputs}
        width = len(binning.sizes) + first_scores.shape[1] + (len(binning.linear["sources"]) if binning.linear else 0)
        rows = batch_rows(training, dataset, width)
        # One array, so that the system gets it back once XGBoost has its own. Many small ones would stay in the heap.
        room = np.empty((-(-dataset.steps(rows) // training.worker.world_size), rows, len(binning.sizes)), np.uint8)
        for at, batch in enumerate(training.scan(dataset, rows)):
            folds = binning.folds(batch[ROW]) if dataset is training.training_set else FOLDS
            parts.append(room[at, : len(batch[ROW])])
            parts[-1][:] = binning.apply(inputs.numbers(batch), inputs.categories(batch), folds)
            drifts.append(drift(batch))
            self._labels.append({name: tensor.copy() for name, tensor in batch.items() if name not in input_names})
        self.threads = 0 if sum(part.size for part in parts) > _CELLS_FOR_THREADS else 1
        """0 stands for all that the worker has."""
        # XGBoost needs a row on every worker. This one never has a gradient.
        parts = parts or [np.zeros((1, len(binning.sizes)), np.uint8)]
        self.matrix = _xgboost.matrix_of(parts, binning, self.threads, training.worker.keep_alive)
        self.scores = np.repeat(first_scores[:, None], self.matrix.num_row(), axis=1)
        for (_, scores), added in zip(self.batches(self.scores), drifts, strict=True):
            scores += added

    def batches(self, *arrays: np.ndarray) -> Iterator[tuple[Any, ...]]:
        """Each batch's labels, and its rows of each of `arrays`."""
        stop = 0
        for labels in self._labels:
            start, stop = stop, stop + len(labels[ROW])
            yield labels, *(array[..., start:stop, :] for array in arrays)

    def predict(self, booster: Any) -> np.ndarray:
        return booster.predict(self.matrix, output_margin=True, strict_shape=True, validate_features=False)

    def add(self, member: int, booster: Any) -> None:
        """The stored trees add up to the members' mean, so each holds only its share of its member's scores."""
        if member == INHERITED:
            self.scores += self.predict(booster)
        else:
            self.scores[member] += len(self.scores) * self.predict(booster)

    def add_to(self, scores: Scores, targets: Targets) -> Scores:
        for labels, by_member in self.batches(self.scores):
            scores.add(targets.outputs(by_member.mean(axis=0)), labels)
        return scores

    def loss_sums(self, targets: Targets) -> np.ndarray:
        sums = [targets.loss_sums(each.mean(axis=0), labels) for labels, each in self.batches(self.scores)]
        return np.sum(sums, axis=0)


@dataclass(frozen=True)
class Grower:
    shard: Shard
    targets: Targets
    binning: Binning
    members: Sequence[Member]
    seed: int

    def grow(self, member: int, rounds: range, on_round: Callable[[int], None]) -> Any:
        """A booster with just a member's trees for these rounds.

        It is a new one, so that its random columns depend on the seed and the round alone, and a resume is exact.
        """
        shard, own, members = self.shard, self.members[member], len(self.members)
        chances = np.ones(len(self.binning.sizes))
        if self.binning.linear and not own.sees_linear_model:
            chances[-len(self.binning.linear["cuts"]) :] = 0
        shard.matrix.set_info(feature_weights=chances)
        parameters = {
            "eta": own.rate_at(rounds.start) / members,
            "max_depth": own.max_depth,
            "colsample_bynode": own.colsample,
            "lambda": own.l2,
            "min_child_weight": own.min_child_weight,
            "max_bin": MOST_BINS,
            "num_target": self.targets.width,
            "base_score": 0,
            "nthread": shard.threads,
            "seed": derive_key("columns", self.seed, member, rounds.start) >> 33,
        }
        booster = _xgboost.library().Booster(parameters, [shard.matrix])
        derivatives = np.zeros((2, *shard.scores.shape[1:]), np.float32)
        for done, number in enumerate(rounds):
            self._differentiate(member, number, booster, derivatives)
            booster.boost(shard.matrix, done, grad=derivatives[0], hess=derivatives[1])
            on_round(done + 1)
        return booster

    def _differentiate(self, member: int, round_number: int, booster: Any, derivatives: np.ndarray) -> None:
        shard, own, members = self.shard, self.members[member], len(self.members)
        key = derive_key("rows", self.seed, member, round_number)
        for labels, before, since, into in shard.batches(shard.scores[member], shard.predict(booster), derivatives):
            self.targets.gradients(before + members * since, labels, *_draw(labels[ROW], key, own), into)


def _draw(row_ids: np.ndarray, key: int, member: Member) -> tuple[np.ndarray, np.ndarray]:
    """Which rows a round learns from, and their noise. XGBoost's own `subsample` would depend on the sharding."""
    chance, noise = keyed_hash(row_ids, key).view(np.uint32).reshape(-1, 2, 1).swapaxes(0, 1) * np.float32(2**-32)
    return chance <= member.subsample, 1 + (noise - 0.5) * (member.noise * 12**0.5)
