"""Callbacks that print, or write files in a folder."""

import contextlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from feedline._storage import Location
from feedline._support.extras import require
from feedline.errors import ConfigError
from feedline.train._callbacks import TrainingCallback
from feedline.train.callbacks._values import checked_ranks, chosen, measurements, one_rank, plain

Folder = str | os.PathLike[str] | None


class PrintCallback(TrainingCallback):
    """Prints each round of reports as JSON."""

    def handle_result(self, results: list[dict[str, Any]], **info: Any) -> None:
        print(json.dumps(plain(results), indent=4), flush=True)


class FolderCallback(TrainingCallback):
    """Writes in `logdir`: its own if it was given one, and otherwise the run's."""

    def __init__(self, logdir: Folder) -> None:
        if logdir is not None and "://" in os.fspath(logdir):
            raise ConfigError(f"{type(self).__name__} writes local files, so its logdir cannot be a URL.")
        self._own_logdir = self.logdir = None if logdir is None else Path(logdir).expanduser()

    def _open(self, run_logdir: str) -> Path:
        self.logdir = self._own_logdir or Path(run_logdir)
        with Location.of(self.logdir).explaining("create"):
            self.logdir.mkdir(parents=True, exist_ok=True)
        return self.logdir


class JsonLoggerCallback(FolderCallback):
    """Keeps a JSON list of rounds, each a list of reports.

    Args:
        logdir: A local folder. By default, the run's.
        filename: By default, `results.json`.
        workers_to_log: The ranks whose reports count, or None for all.
    """

    def __init__(
        self, logdir: Folder = None, filename: str | None = None, workers_to_log: int | Sequence[int] | None = 0
    ) -> None:
        super().__init__(logdir)
        self._filename = filename or "results.json"
        self._ranks = checked_ranks("workers_to_log", workers_to_log)

    @property
    def log_path(self) -> Path | None:
        return self.logdir and self.logdir / self._filename

    def start_training(self, logdir: str, config: dict[str, Any] | None = None, **info: Any) -> None:
        self._file = Location.of(self._open(logdir) / self._filename)
        self._file.write_bytes(b"[]")

    def handle_result(self, results: list[dict[str, Any]], **info: Any) -> None:
        entry = json.dumps(plain(chosen(results, self._ranks), finite=True))
        # Over the closing bracket, so that the file is whole after each round without being written again.
        with self._file.explaining("write"), open(self._file.path, "r+b") as file:
            first = file.seek(-1, os.SEEK_END) == 1
            file.write(f"{'' if first else ','}\n{entry}]".encode())


class TBXLoggerCallback(FolderCallback):
    """Writes one worker's reports for TensorBoard: numbers as scalars, and arrays as histograms.

    Args:
        logdir: A local folder. By default, the run's.
        worker_to_log: The rank whose reports count.
    """

    def __init__(self, logdir: Folder = None, worker_to_log: int = 0) -> None:
        super().__init__(logdir)
        self._ranks = one_rank(worker_to_log)
        require("tensorboardX", "tensorboard")

    def start_training(self, logdir: str, config: dict[str, Any] | None = None, **info: Any) -> None:
        self._writer = require("tensorboardX", "tensorboard").SummaryWriter(str(self._open(logdir)), flush_secs=10)
        self._rounds = 0

    def handle_result(self, results: list[dict[str, Any]], **info: Any) -> None:
        (result,) = chosen(results, self._ranks)
        self._rounds += 1
        step = result.get("_training_iteration", self._rounds)
        for name, value in measurements(result).items():
            if isinstance(value, int | float):
                self._writer.add_scalar(name, value, step)
            elif isinstance(value, list) and len(values := _finite_numbers(value)):
                self._writer.add_histogram(name, values, step)

    def finish_training(self, error: bool = False, **info: Any) -> None:
        vars(self).pop("_writer").close()


def _finite_numbers(values: list[Any]) -> np.ndarray:
    with contextlib.suppress(TypeError, ValueError):
        numbers = np.array(values, float)
        return numbers[np.isfinite(numbers)]
    return np.zeros(0)
