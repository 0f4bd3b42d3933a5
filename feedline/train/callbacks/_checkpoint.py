"""Files of the model, written as training goes."""

import os
import re
from collections.abc import Mapping
from typing import Any

from feedline._storage import Location
from feedline._support.messages import unknown
from feedline.errors import ConfigError, SourceNotFoundError
from feedline.train._callbacks import Callback

_LAST = "last.ckpt"
_FIELD = re.compile(r"\{(\w*)")


class ModelCheckpoint(Callback):
    """Saves files for an estimator's `load` as training goes, and `last.ckpt` at the end. The driver writes them.

    Args:
        filepath: A path or URL. "runs/net-{epoch}" gives runs/net-epoch=1.ckpt; `{iter}` is the step.
        save_weights_only: Whether to leave out the optimizer and the scheduler.
        by_epoch: Whether `interval` counts epochs, not steps.
        interval: How many lie between two files.
        storage_options: For fsspec. By default, those of the estimator or the backend.
    """

    def __init__(
        self,
        filepath: str | os.PathLike[str],
        save_weights_only: bool = False,
        by_epoch: bool = True,
        interval: int = 1,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.filepath, self._storage_options = os.fspath(filepath), storage_options
        self._folder, self._name = os.path.split(self.filepath)
        for field in _FIELD.findall(self._name):
            if field not in ("epoch", "iter"):
                raise ConfigError(unknown("field in filepath", field, ["epoch", "iter"]))
        self._weights_only, self._by_epoch, self._interval = save_weights_only, by_epoch, max(1, interval)

    def after_train_iter(self, runner: Any) -> None:
        if not self._by_epoch and runner.global_step % self._interval == 0:
            self._save(runner, self._name or "{iter}")

    def after_train_epoch(self, runner: Any) -> None:
        if self._by_epoch and runner.epochs % self._interval == 0:
            self._save(runner, self._name or "{epoch}")

    def after_run(self, runner: Any) -> None:
        self._save(runner, _LAST)

    @staticmethod
    def get_latest_checkpoint(
        dirname: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None
    ) -> str:
        """The path of the file that the last finished `fit` saved.

        Args:
            dirname: The folder of `filepath`.
            storage_options: For fsspec.
        """
        path = os.path.join(dirname, _LAST)
        if not (location := Location.of(path, storage_options)).exists():
            raise SourceNotFoundError(f"There is no {location}: no fit with a ModelCheckpoint has finished there.")
        return path

    def _save(self, runner: Any, pattern: str) -> None:
        name = _FIELD.sub(r"\1={\1", pattern).format(epoch=runner.epochs, iter=runner.global_step)
        path = os.path.join(self._folder, name.removesuffix(".ckpt") + ".ckpt")
        runner.save_checkpoint(path, self._weights_only, self._storage_options)
