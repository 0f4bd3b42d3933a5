"""The model type `gbm`."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from feedline._support.messages import listed
from feedline.errors import ConfigError
from feedline.metrics import Scores
from feedline.models._model import Batch, Model, ModelOptions, Training
from feedline.models._registry import register_model
from feedline.models._trend import Trend, find_trend
from feedline.models.gbm import _xgboost
from feedline.models.gbm._bins import Binning
from feedline.models.gbm._boosting import INHERITED, Grower, Member, Shard, batch_rows
from feedline.models.gbm._inputs import Inputs
from feedline.models.gbm._survey import MANY_ROWS, survey
from feedline.models.gbm._targets import Targets
from feedline.preprocessing import Preprocessor

_MEMBERS = (
    Member(max_depth=6, learning_rate=0.05, sees_linear_model=False),
    Member(max_depth=5, learning_rate=0.05, l2=3, min_child_weight=0.1, noise=1),
)
_LONE_MEMBER = Member(max_depth=6, learning_rate=0.08)
_CHECKPOINT_SHARE = 0.03
"""Of the time, by default. Each checkpoint holds all the trees so far."""


class BoostedTreesOptions(ModelOptions):
    members: int | None = Field(None, ge=1, le=len(_MEMBERS), description="How many boosters are averaged.")
    max_depth: int | None = Field(None, ge=1, le=16, description="Of a tree.")
    l2: float | None = Field(None, ge=0, allow_inf_nan=False, description="The penalty on a leaf's value.")
    min_child_weight: float | None = Field(None, ge=0, allow_inf_nan=False, description="A leaf's least curvature.")
    colsample: float | None = Field(None, gt=0, le=1, description="The share of the columns that a split chooses from.")
    subsample: float | None = Field(None, gt=0, le=1, description="The share of the rows that a tree learns from.")
    rounds_per_epoch: PositiveInt = Field(25, description="Rounds of boosting between validations.")


@register_model("gbm")
class BoostedTrees(Model):
    """XGBoost on binned inputs. A step is a round, in which each member grows a tree for each target column."""

    Options = BoostedTreesOptions
    requires: ClassVar[Mapping[str, str]] = {"xgboost": "gbm"}
    supports_start_from = True
    preferred_split = (0.8, 0.1, 0.1)
    explained_rows = 256

    _binning: Binning
    _prior: np.ndarray
    _trend: Trend | None
    _trees: list[tuple[int, bytes]]
    """An epoch's trees, with their member. A fitted model has them all in one."""

    def __init__(self, type: str, options: Any, preprocessor: Preprocessor) -> None:
        super().__init__(type, options, preprocessor)
        self._targets = Targets(self.decoder())
        if not self._inputs.width:
            raise ConfigError("Trees can use none of the inputs, such as text and images. Use the model type network.")

    def concerns(self) -> list[str]:
        unusable = [f"{each.name} ({each.type})" for each in self._inputs.unusable]
        return [f"Trees cannot use {listed(unusable)}, so gbm does without. The type network can."] if unusable else []

    def preferred_settings(self, *, rows: int, validated: bool) -> dict[str, int | None]:
        rounds = {"epochs": 1500 if validated else 300, "early_stop": 100}
        return {"batch_size": None} | {name: -(-each // self.options.rounds_per_epoch) for name, each in rounds.items()}

    def fit(self, training: Training) -> None:
        self._begin(training)
        members = self._members(training)
        with _xgboost.connected(training.worker):
            first, drift = np.tile(self._prior, (len(members), 1)), partial(self._targets.drift, self._trend)
            sets = filter(None, (training.training_set, training.validation_set))
            shards = [Shard(training, dataset, self._inputs, self._binning, first, drift) for dataset in sets]
            for member, saved in self._trees:
                booster = _xgboost.open_trees(saved, shards[0].threads)
                for shard in shards:
                    shard.add(member, booster)
                    training.worker.keep_alive()
            self._boost(
                training, Grower(shards[0], self._targets, self._binning, members, training.settings.seed), shards
            )
        if training.standings.best_weights is None:
            self.load(self.save())

    def score(self, batch: Batch) -> dict[str, np.ndarray]:
        bins = self._binning.apply(self._inputs.numbers(batch), self._inputs.categories(batch))
        scores = self.booster.inplace_predict(bins, predict_type="margin", strict_shape=True, validate_features=False)
        return self._targets.outputs(scores + self._prior + self._targets.drift(self._trend, batch))

    def save(self) -> dict[str, Any]:
        trend = self._trend and vars(self._trend)
        return {"binning": self._binning.state(), "prior": self._prior, "trend": trend, "trees": self._trees}

    def load(self, state: Any) -> None:
        self._restore(state)
        groups = [saved for _, saved in self._trees]
        self._trees = [(INHERITED, groups[0] if len(groups) == 1 else _xgboost.join_trees(groups))]
        vars(self).pop("booster", None)

    @cached_property
    def booster(self) -> Any:
        """All the trees, as an `xgboost.Booster` over the bins. It uses one thread: the engine has the others."""
        return _xgboost.open_trees(self._trees[0][1])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("booster", "_inputs")}

    @cached_property
    def _inputs(self) -> Inputs:
        return Inputs(self.preprocessor.inputs)

    def _restore(self, state: Any) -> None:
        self._binning, self._prior, self._trees = Binning(**state["binning"]), state["prior"], list(state["trees"])
        self._trend = state["trend"] and Trend(**state["trend"])

    def _begin(self, training: Training) -> None:
        if state := training.checkpoint["model"] if training.checkpoint else training.start_from:
            self._restore(state)
            return
        rows = batch_rows(training, training.training_set, self._inputs.width + self._targets.width)
        self._trend = find_trend(training, rows)
        self._binning, means = survey(training, self._inputs, self._targets, self._trend, rows)
        self._prior, self._trees = self._targets.scores_for(means), []

    def _members(self, training: Training) -> list[Member]:
        count = self.options.members or (1 if len(training.training_set) > MANY_ROWS else len(_MEMBERS))
        given = self.options.model_dump(exclude={"members", "rounds_per_epoch"}, exclude_none=True)
        if rate := training.settings.learning_rate:
            given |= {"learning_rate": rate, "doubling_round": math.inf}
        return [replace(each, **given) for each in (_MEMBERS[:count] if count > 1 else [_LONE_MEMBER])]

    def _boost(self, training: Training, grower: Grower, shards: list[Shard]) -> None:
        settings, worker, length = training.settings, training.worker, self.options.rounds_per_epoch
        step = saved_step = training.standings.history[-1]["step"] if training.epochs_done else 0
        last_step = min(length * (settings.epochs or 1), settings.max_steps or 2**62)
        finished, checkpoint_due = step >= last_step or training.stalled, 0.0
        while not finished:
            began, rounds = time.monotonic(), range(step, step := min(step + length, last_step))
            self._epoch(training, grower, shards, rounds)
            now = time.monotonic()
            wishes = (training.seconds_left < now - began, now >= checkpoint_due)
            out_of_time, due = np.any(worker.gather(wishes), axis=0)
            finished = step >= last_step or training.stalled or out_of_time
            if settings.checkpoint_every:
                due = step // settings.checkpoint_every > saved_step // settings.checkpoint_every
            if due or finished or worker.interrupted():
                training.save_checkpoint(saved_step := step, {"model": self.save()})
                checkpoint_due = math.inf if worker.rank else now + (time.monotonic() - now) / _CHECKPOINT_SHARE

    def _epoch(self, training: Training, grower: Grower, shards: list[Shard], rounds: range) -> None:
        worker, members, name = training.worker, len(grower.members), f"Epoch {training.epochs_done + 1}"
        for member in range(members):

            def show(done: int, before: int = member * len(rounds)) -> None:
                worker.show_progress(name, before + done, members * len(rounds), "trees")

            booster = grower.grow(member, rounds, show)
            for shard in shards:
                shard.add(member, booster)
            self._trees.append((member, bytes(booster.save_raw("json"))))
        validation = None
        if training.validation_set:
            own = shards[1].add_to(Scores(self.decoder(), training.settings.metrics), self._targets)
            validation = Scores.merge(worker.gather(own))
        losses, weights = np.sum(worker.gather(shards[0].loss_sums(self._targets)), axis=0)
        training.end_epoch(
            self,
            step=rounds.stop,
            train_loss=float(np.sum(losses / weights)),
            validation=validation,
            learning_rate=grower.members[0].rate_at(rounds.start),
        )
