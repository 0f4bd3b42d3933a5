"""The model type `best`."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from pydantic import Field

from feedline.errors import MissingExtraError
from feedline.loader import Dataset, subset
from feedline.metrics import Scores
from feedline.models._model import Batch, Model, ModelOptions, Training
from feedline.models._registry import pack, register_model, unpack
from feedline.models.best._bagging import Bagging
from feedline.models.best._members import MEMBERS, Fit, reasons_against, suitable_members
from feedline.models.best._plan import Plan
from feedline.models.best._pool import SCANNED_ROWS, Pool, affordable_rows
from feedline.models.best._weights import blend_weights
from feedline.preprocessing import ROW
from feedline.split import MOST_FOLDS, FoldKeys

_MEMBERS_WITHOUT_LIMIT = 2

Outputs = dict[str, np.ndarray]


class BlendOptions(ModelOptions):
    folds: int = Field(8, ge=2, le=MOST_FOLDS, description="How many times each member is fitted.")
    members: int | None = Field(
        None, ge=1, le=len(MEMBERS), description="The most members. By default 2, or all that a time limit allows."
    )


@dataclass(frozen=True)
class Bag:
    """A member's models, one for each fold, and its weight for each output."""

    models: list[Model]
    weights: dict[str, float]


@register_model("best")
class Blend(Model):
    """Trees and networks, each bagged over folds, and blended on their out-of-fold predictions.

    It `requires` nothing, since either type of member will do. So its workers take no GPU.
    """

    Options = BlendOptions
    calibrates_itself = True
    preferred_split = (0.85, 0.05, 0.1)
    explained_rows = 128

    bags: list[Bag]
    _types: list[str]
    _fold_keys: FoldKeys | None = None

    def preferred_settings(self, *, rows: int, validated: bool) -> dict[str, int | None]:
        return dict.fromkeys(("batch_size", "epochs", "early_stop"))  # Each member has its own.

    def prepare(self, training_set: Dataset) -> None:
        reasons = reasons_against(self.preprocessor)
        self._types = sorted({member.type for member in MEMBERS} - reasons.keys())
        if not self._types:
            raise reasons["network"]
        self._fold_keys = training_set.lineage.fold_keys() if training_set.lineage else None

    def concerns(self) -> list[str]:
        return [
            f"The model type best does without its {name} members. {reason}"
            for name, reason in reasons_against(self.preprocessor).items()
            if isinstance(reason, MissingExtraError)
        ]

    def fit(self, training: Training) -> None:
        saved, limited = training.checkpoint or {}, training.settings.time_limit is not None
        most_rows = saved.get("most_rows") or affordable_rows(training)
        pool = Pool(training, self.decoder(), self.options.folds, self._fold_keys, most_rows)
        self._fold_keys = None
        members = suitable_members(self._types, len(pool.rows))
        numbers = {member.name: number for number, member in enumerate(members)}
        fits = {(numbers[name], fold): Fit(**fit) for name, fold, fit in saved.get("fits", ()) if name in numbers}
        count = self.options.members or (len(MEMBERS) if limited else _MEMBERS_WITHOUT_LIMIT)
        count = max([count, *(member + 1 for member, _ in fits)])
        plan = Plan(members[:count], pool.folds, fits)

        def state() -> dict[str, Any]:
            named = [[members[member].name, fold, vars(fit)] for (member, fold), fit in sorted(plan.fits.items())]
            return {"most_rows": most_rows, "fits": named}

        Bagging(training, pool, plan, state).run()
        self._blend(training, pool, plan)

    def score(self, batch: Batch) -> Outputs:
        return _weighted_sum(
            (model.score(batch), {name: weight / len(bag.models) for name, weight in bag.weights.items()})
            for bag in self.bags
            for model in bag.models
        )

    def save(self) -> list[dict[str, Any]]:
        return [{"models": list(map(pack, bag.models)), "weights": bag.weights} for bag in self.bags]

    def load(self, state: Any) -> None:
        self.bags = [Bag([unpack(each, self.preprocessor) for each in bag["models"]], bag["weights"]) for bag in state]

    def export(self) -> Model:
        exported = copy.copy(self)
        exported.bags = [Bag([model.export() for model in bag.models], bag.weights) for bag in self.bags]
        return exported

    def _blend(self, training: Training, pool: Pool, plan: Plan) -> None:
        members, folds = plan.result()
        labels, outputs = _out_of_fold(pool, plan, members, folds)
        weights: list[dict[str, float]] = [{} for _ in members]
        for name, task in self.decoder().tasks.items():
            counts = task.loss_weights(labels)

            def losses(output: np.ndarray, task: Any = task, counts: Any = counts) -> np.ndarray:
                return task.losses(output, labels[task.feature.name]) * (1 if counts is None else counts)

            for own, weight in zip(weights, blend_weights([each[name] for each in outputs], losses), strict=True):
                own[name] = float(weight)
        blended = _weighted_sum(zip(outputs, weights, strict=True))
        self.calibrate(blended, labels)

        def scores(output: Outputs) -> Scores:
            own = Scores(self.decoder(), training.settings.metrics)
            own.add(output, labels)
            return own

        bags, described, train_loss = [], [], 0.0
        for member, own, output in zip(members, weights, outputs, strict=True):
            fits = [fit for key, fit in sorted(plan.fits.items()) if key[0] == member]
            if any(own.values()):
                bags.append({"models": [fit.model for fit in fits if fit.model], "weights": own})
            train_loss += fmean(own.values()) * fmean(fit.train_loss for fit in fits)
            facts = {"name": plan.members[member].name, "type": plan.members[member].type, "folds": len(fits)}
            seconds = sum(fit.seconds for fit in fits)
            described.append(facts | {"seconds": seconds, "weights": own, "validation": scores(output).result()})
        self.load(bags)
        validation, rows = scores(blended), len(pool.rows)
        sizes = {"rows": rows, "scored_rows": len(labels[ROW])}
        self.metadata |= {"blend": {"members": described, "validation": validation.result(), **sizes}}
        training.end_only_epoch(step=len(plan.fits), train_loss=train_loss, validation=validation, rows=rows)


def _out_of_fold(pool: Pool, plan: Plan, members: list[int], folds: list[int]) -> tuple[Outputs, list[Outputs]]:
    """The labels of the rows that these folds score, and each member's outputs for them, in the pool's order."""
    outputs = []
    for member in members:
        places = np.concatenate([np.flatnonzero(pool.fold(fold, plan.dealing(member)).scored) for fold in folds])
        pieces = [plan.fits[member, fold].outputs for fold in folds]
        outputs.append({name: tensor[np.argsort(places)] for name, tensor in _joined(pieces).items()})
    scored = np.zeros(len(pool.rows), bool)
    scored[places] = True
    inputs = {feature.name for feature in pool.rows.preprocessor.inputs}
    batches = subset(pool.rows, scored).scan(SCANNED_ROWS)
    return _joined([{name: batch[name].copy() for name in batch.keys() - inputs} for batch in batches]), outputs


def _joined(pieces: list[Outputs]) -> Outputs:
    pieces = list(filter(None, pieces))
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def _weighted_sum(terms: Iterable[tuple[Mapping[str, np.ndarray], Mapping[str, float]]]) -> Outputs:
    total: dict[str, Any] = {}
    for outputs, weights in terms:
        for name, weight in weights.items():
            total[name] = total.get(name, 0) + np.float64(weight) * outputs[name]
    return {name: tensor.astype(np.float32) for name, tensor in total.items()}
