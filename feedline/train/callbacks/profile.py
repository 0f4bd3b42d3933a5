"""torch's profiler: traces are recorded on the workers, and written on the driver."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from feedline._storage import Location
from feedline._support.extras import require
from feedline._workers import current
from feedline.train._callbacks import Callback
from feedline.train._messages import SaveFile
from feedline.train.callbacks._loggers import Folder, FolderCallback
from feedline.train.callbacks._values import TRACES, checked_ranks, chosen

__all__ = ["TorchTensorboardProfilerCallback", "TorchWorkerProfiler"]

_TRACED_STEPS = (1, 10, 100, 1000)


class TorchWorkerProfiler:
    """Collects a worker's traces for `report`.

    Args:
        trace_dir: A folder on the worker's node in which to leave them too.
    """

    def __init__(self, trace_dir: Folder = None) -> None:
        require("torch", "torch")
        self.trace_dir = None if trace_dir is None else Path(trace_dir)
        self._traces: list[tuple[str, str]] = []

    def trace_handler(self, profiler: Any) -> None:
        """Give this to `torch.profiler.profile` as `on_trace_ready`.

        Args:
            profiler: torch's, with a finished trace.
        """
        name = f"worker_{current().rank}_epoch_{profiler.step_num}.pt.trace.json"
        self._traces.append((name, _exported(profiler)))
        if self.trace_dir:
            Location.of(self.trace_dir / name).write_bytes(self._traces[-1][1].encode())

    def get_and_clear_profile_traces(self) -> dict[str, Any]:
        """The traces since the last call, as keywords for `report`."""
        traces, self._traces = self._traces, []
        return {TRACES: traces}


class TorchTensorboardProfilerCallback(FolderCallback, Callback):
    """Writes traces under `pytorch_profiler/`.

    A training function reports them from a `TorchWorkerProfiler`. Feedline's own loop traces its steps 1, 10, 100
    and 1000.

    Args:
        logdir: A local folder. By default, the run's.
        workers_to_log: The ranks whose traces are written. By default, all.
    """

    _may_stop = False

    def __init__(self, logdir: Folder = None, workers_to_log: int | Sequence[int] | None = None) -> None:
        super().__init__(logdir)
        self._ranks = checked_ranks("workers_to_log", workers_to_log)
        self._profiler: Any = None

    def start_training(self, logdir: str, config: dict[str, Any] | None = None, **info: Any) -> None:
        self._folder = self._open(logdir) / "pytorch_profiler"

    def handle_result(self, results: list[dict[str, Any]], **info: Any) -> None:
        for result in chosen(results, self._ranks):
            for name, trace in result.get(TRACES, ()):
                Location.of(self._folder / Path(name).name).write_bytes(trace.encode())

    def finish_training(self, error: bool = False, **info: Any) -> None:
        self._stop()  # In the calling process, a step that failed has left it running.

    def before_train_iter(self, runner: Any) -> None:
        if runner.global_step + 1 in _TRACED_STEPS and (self._ranks is None or runner.rank in self._ranks):
            self._profiler = require("torch.profiler", "torch").profile(record_shapes=True, acc_events=True)
            self._profiler.start()

    def after_train_iter(self, runner: Any) -> None:
        if profiler := self._stop():
            path = self._folder / f"worker_{runner.rank}_step_{runner.global_step}.pt.trace.json"
            current().send(SaveFile(str(path), _exported(profiler).encode()))

    def _stop(self) -> Any:
        profiler, self._profiler = self._profiler, None
        if profiler:
            profiler.stop()
        return profiler


def _exported(profiler: Any) -> str:
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(str(path := Path(folder) / "trace.json"))
        return path.read_text()
