"""Hooks that run on each worker, inside the loop."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from feedline._storage import Location
from feedline._support.messages import listed, unknown
from feedline.errors import ConfigError, SourceNotFoundError
from feedline.train._callback import TrainingCallback, worker_hooks

if TYPE_CHECKING:
    from feedline.train._estimator._runner import EstimatorRunner

_LAST = "last.ckpt"
_FIELD = re.compile(r"\{(\w*)")


class Callback:
    """Override what you need. Each worker has a copy of its own, so the caller's copy does not change."""

    def before_run(self, runner: EstimatorRunner) -> None:
        """At the start of `fit`, and again if the workers are restarted."""

    def after_run(self, runner: EstimatorRunner) -> None:
        """At the end of `fit`."""

    def before_train_epoch(self, runner: EstimatorRunner) -> None: ...

    def after_train_epoch(self, runner: EstimatorRunner) -> None:
        """After the epoch's validation, with its figures in `runner.epoch_stats`."""

    def before_train_iter(self, runner: EstimatorRunner) -> None: ...

    def after_train_iter(self, runner: EstimatorRunner) -> None: ...

    def before_val_epoch(self, runner: EstimatorRunner) -> None: ...

    def after_val_epoch(self, runner: EstimatorRunner) -> None: ...

    def before_val_iter(self, runner: EstimatorRunner) -> None: ...

    def after_val_iter(self, runner: EstimatorRunner) -> None: ...

    def before_pred_epoch(self, runner: EstimatorRunner) -> None: ...

    def after_pred_epoch(self, runner: EstimatorRunner) -> None: ...

    def before_pred_iter(self, runner: EstimatorRunner) -> None: ...

    def after_pred_iter(self, runner: EstimatorRunner) -> None: ...


class MainCallback(Callback):
    """The step itself. A subclass replaces parts of it."""

    def on_iter_forward(self, runner: EstimatorRunner) -> None:
        """Set `output`, `target` and `loss` (the mean over rows) from `batch`, in training and in validation."""
        runner.compute_loss()

    def on_train_forward(self, runner: EstimatorRunner) -> None:
        self.on_iter_forward(runner)

    def on_val_forward(self, runner: EstimatorRunner) -> None:
        self.on_iter_forward(runner)

    def on_iter_backward(self, runner: EstimatorRunner) -> None:
        """Update the weights. When `loss.backward()` returns, the gradients are those of the global batch."""
        runner.optimizer.zero_grad()
        runner.loss.backward()
        runner.optimizer.step()

    def on_lr_adjust(self, runner: EstimatorRunner) -> None:
        """Called once an epoch, after its validation."""
        runner.end_schedule_epoch()

    def on_pred_forward(self, runner: EstimatorRunner) -> None:
        """Set `output`, a tensor or array with a row for each of `batch`'s, or a list of those."""
        runner.compute_prediction()


class ModelCheckpoint(Callback):
    """Saves a file for `load` every `interval` epochs (or steps, without `by_epoch`), and `last.ckpt` at the end.

    "runs/net-{epoch}" gives runs/net-epoch=1.ckpt; `{iter}` is the step. The driver writes the files.
    """

    def __init__(
        self,
        filepath: str | os.PathLike[str],
        save_weights_only: bool = False,
        by_epoch: bool = True,
        interval: int = 1,
    ) -> None:
        self.filepath = os.fspath(filepath)
        self._folder, self._name = os.path.split(self.filepath)
        for field in _FIELD.findall(self._name):
            if field not in ("epoch", "iter"):
                raise ConfigError(unknown("field in filepath", field, ["epoch", "iter"]))
        self._weights_only, self._by_epoch, self._interval = save_weights_only, by_epoch, max(1, interval)

    def after_train_iter(self, runner: EstimatorRunner) -> None:
        if not self._by_epoch and runner.global_step % self._interval == 0:
            self._save(runner, self._name or "{iter}")

    def after_train_epoch(self, runner: EstimatorRunner) -> None:
        if self._by_epoch and runner.epochs % self._interval == 0:
            self._save(runner, self._name or "{epoch}")

    def after_run(self, runner: EstimatorRunner) -> None:
        self._save(runner, _LAST)

    @staticmethod
    def get_latest_checkpoint(dirname: str | os.PathLike[str]) -> str:
        """The path of the file that the last finished `fit` saved in this folder."""
        path = os.path.join(dirname, _LAST)
        if not (location := Location.of(path)).exists():
            raise SourceNotFoundError(f"There is no {location}: no fit with a ModelCheckpoint has finished there.")
        return path

    def _save(self, runner: EstimatorRunner, pattern: str) -> None:
        name = _FIELD.sub(r"\1={\1", pattern).format(epoch=runner.epochs, iter=runner.global_step)
        runner.save_checkpoint(os.path.join(self._folder, name.removesuffix(".ckpt") + ".ckpt"), self._weights_only)


@dataclass(frozen=True)
class Hooks:
    """The callbacks that go to the workers."""

    main: MainCallback
    others: Sequence[object] = ()

    def replaces(self, *methods: str) -> bool:
        return any(
            getattr(getattr(self.main, name), "__func__", None) is not getattr(MainCallback, name) for name in methods
        )


def sort_callbacks(callbacks: Any) -> tuple[Hooks, list[TrainingCallback]]:
    """Those for the workers, and those for the driver. One object may be both."""
    given = list(callbacks) if isinstance(callbacks, Sequence) else [callbacks] if callbacks else []
    for each in given:
        if isinstance(each, type) or not (isinstance(each, Callback) or hasattr(each, "handle_result")):
            raise ConfigError(f"Each callback must be an instance of Callback or TrainingCallback, not {each!r}.")
    mains = [each for each in given if isinstance(each, MainCallback)]
    if len(mains) > 1:
        names = listed(type(each).__name__ for each in mains)
        raise ConfigError(f"At most one MainCallback may replace the step, but there are {len(mains)}: {names}.")
    others = [each for each in given if isinstance(each, Callback) and not isinstance(each, MainCallback)]
    listeners: list[Any] = [each for each in given if hasattr(each, "handle_result")]
    return Hooks(mains[0] if mains else MainCallback(), [*others, *worker_hooks(listeners)]), listeners
