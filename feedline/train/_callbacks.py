"""Callbacks: those that hear of a run on the driver, and those that run inside the loop on each worker."""

import contextlib
import inspect
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from feedline._storage import Location
from feedline._support.messages import listed
from feedline._support.secrets import Credentials
from feedline.errors import ConfigError


class TrainingCallback:
    """Hears about a run, in the process that started it. Override what you need."""

    def start_training(self, logdir: str, config: dict[str, Any], **info: Any) -> None:
        """Called once, before the first step.

        Args:
            logdir: The run's folder, or a temporary one if that is not local.
            config: What the run was given.
            **info: `storage_options`, if the run has any, and `run_url`, if its folder is not local.
        """

    def handle_result(self, results: list[dict[str, Any]], **info: Any) -> None:
        """Called after each epoch, or each round of `report` calls.

        Args:
            results: A dict for each worker, by rank.
            **info: Empty.
        """

    def finish_training(self, error: bool = False, **info: Any) -> None:
        """Called once, however the run ends.

        Args:
            error: Whether it ended in an exception.
            **info: Empty.
        """


class Callback:
    """Runs inside the loop. Override what you need. On Ray each worker has a copy, and the caller's does not change.

    Each hook takes the worker's `runner`, which has `model`, `optimizer`, `scheduler`, `criterion`, `config`, `rank`,
    `size`, `batch`, `batch_idx`, `output`, `target`, `loss`, `global_step`, `epochs`, `num_epochs`, `epoch_stats`, and
    `put` and `get` for values of your own. Setting `runner.stop` on any worker ends training on all.
    """

    _may_stop = True
    """If so, the workers ask each other after every step."""

    def before_run(self, runner: Any) -> None:
        """At the start of training, and again after a restart. `runner` has the model and its optimizer."""

    def after_run(self, runner: Any) -> None:
        """At the end of training. Changes to `runner.model` are kept."""

    def before_train_epoch(self, runner: Any) -> None:
        """`runner.epochs` is the number of epochs done so far."""

    def after_train_epoch(self, runner: Any) -> None:
        """After the epoch's validation, with its figures in `runner.epoch_stats`."""

    def before_train_iter(self, runner: Any) -> None:
        """With `runner.batch` on the device, before the forward pass."""

    def after_train_iter(self, runner: Any) -> None:
        """After the update, which `runner.global_step` counts."""

    def before_val_epoch(self, runner: Any) -> None:
        """Before `runner.model` is put in evaluation mode for a pass over validation data."""

    def after_val_epoch(self, runner: Any) -> None:
        """After this `runner`'s last validation batch, before the workers' figures are merged."""

    def before_val_iter(self, runner: Any) -> None:
        """With `runner.batch` on the device, before the forward pass."""

    def after_val_iter(self, runner: Any) -> None:
        """After the metrics have counted `runner.output`."""

    def before_pred_epoch(self, runner: Any) -> None:
        """Before `runner.model` is put in evaluation mode to predict."""

    def after_pred_epoch(self, runner: Any) -> None:
        """After this `runner`'s last batch of predictions."""

    def before_pred_iter(self, runner: Any) -> None:
        """With `runner.batch` on the device, before the forward pass."""

    def after_pred_iter(self, runner: Any) -> None:
        """Whatever `runner.output` is after this becomes the predictions."""


class MainCallback(Callback):
    """The step itself. A subclass replaces parts of it, and a run takes one at most."""

    def on_iter_forward(self, runner: Any) -> None:
        """Set `runner.output`, `target` and `loss` (the mean over rows) from `batch`, in training and validation."""
        runner.compute_loss()

    def on_train_forward(self, runner: Any) -> None:
        """`on_iter_forward` of the `runner`, in training only."""
        self.on_iter_forward(runner)

    def on_val_forward(self, runner: Any) -> None:
        """`on_iter_forward` of the `runner`, in validation only."""
        self.on_iter_forward(runner)

    def on_iter_backward(self, runner: Any) -> None:
        """Update the weights. In your own, gradients are the global batch's once `runner.loss.backward()` returns."""
        runner.optimizer.zero_grad()
        runner.loss.backward()
        runner.sync_gradients()
        runner.optimizer.step()

    def on_lr_adjust(self, runner: Any) -> None:
        """Step `runner.scheduler`. Called once an epoch, after its validation."""
        runner.end_schedule_epoch()

    def on_pred_forward(self, runner: Any) -> None:
        """Set `runner.output`: a tensor or array with a row for each of `batch`'s, or a list of those."""
        runner.compute_prediction()


@dataclass(frozen=True)
class Hooks:
    """The callbacks that go to the workers."""

    main: MainCallback = field(default_factory=MainCallback)
    others: Sequence[Callback] = ()

    def replaces(self, *methods: str) -> bool:
        own = (getattr(getattr(self.main, name), "__func__", None) for name in methods)
        return any(method is not getattr(MainCallback, name) for method, name in zip(own, methods, strict=True))

    @property
    def any_given(self) -> bool:
        return bool(self.others) or type(self.main) is not MainCallback

    @property
    def may_stop_after_a_step(self) -> bool:
        return any(each._may_stop for each in self.others) or self.replaces("after_train_iter", "on_iter_backward")


class Callbacks:
    """A `callbacks` argument, checked and sorted by where each runs. One object may run in both places.

    Args:
        given: One callback, a list of them, or None.
        storage_options: The run's, for the files that callbacks write.
        own_loop: Whether the user wrote the loop, which then calls no hooks.
    """

    def __init__(self, given: Any, storage_options: Mapping[str, Any] | None = None, *, own_loop: bool = False) -> None:
        self.storage_options = storage_options
        given = list(given) if isinstance(given, Sequence) else [given] if given else []
        for each in given:
            known = hasattr(each, "handle_result") or (isinstance(each, Callback) and not own_loop)
            if isinstance(each, type) or not known:
                kinds = "TrainingCallback" if own_loop else "TrainingCallback or an instance of Callback"
                raise ConfigError(f"Each callback must be an instance of {kinds}, not {each!r}.")
        mains = [each for each in given if isinstance(each, MainCallback)]
        if len(mains) > 1:
            names = listed(type(each).__name__ for each in mains)
            raise ConfigError(f"At most one MainCallback may replace the step, but there are {len(mains)}: {names}.")
        others = [each for each in given if isinstance(each, Callback) and not isinstance(each, MainCallback)]
        self.hooks = Hooks(mains[0] if mains else MainCallback(), others)
        self._on_driver: list[TrainingCallback] = [each for each in given if hasattr(each, "handle_result")]

    @contextlib.contextmanager
    def running(self, folder: Location | None, config: dict[str, Any]) -> Iterator[None]:
        """Start each, and finish every one that started. Loggers write local files: in `folder` if it is local."""
        logdir = ""
        if self._on_driver:
            logdir = folder.path if folder and folder.is_local else tempfile.mkdtemp(prefix="feedline-logs-")
            os.makedirs(logdir, exist_ok=True)
        info: dict[str, Any] = {"storage_options": Credentials(self.storage_options)} if self.storage_options else {}
        info |= {"run_url": str(folder)} if folder and not folder.is_local else {}
        with contextlib.ExitStack() as started:
            for callback in self._on_driver:
                takes_info = inspect.getfullargspec(callback.start_training).varkw
                callback.start_training(logdir=logdir, config=config, **info if takes_info else {})
                started.push(partial(_finish, callback))
            yield

    def announce(self, reports: list[dict[str, Any]]) -> None:
        for callback in self._on_driver:
            callback.handle_result([dict(report) for report in reports])


def _finish(callback: TrainingCallback, error: type[BaseException] | None, *_: object) -> None:
    callback.finish_training(error=error is not None)
