"""A worker's side of `fit`, `evaluate` and `predict`: hooks, figures and checkpoints around the loop."""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from feedline._support import randomness
from feedline._support.hashing import derive_key
from feedline._support.torch import Tensor, torch
from feedline.errors import ConfigError, DataError
from feedline.metrics import Mean, MetricSet
from feedline.models import reader_for
from feedline.train._estimator._batches import fit_target, spread
from feedline.train._estimator._callbacks import Hooks
from feedline.train._estimator._jobs import EpochDone, Evaluate, Figures, Fit, Stepped
from feedline.train._estimator._runner import EstimatorRunner
from feedline.train._loop import Runner, iterating

_PROGRESS_SECONDS = 0.25


def fit(runner: EstimatorRunner, job: Fit) -> None:
    runner.hooks, runner.stop = [job.hooks.main, *job.hooks.others], False
    runner.num_epochs = len(job.epochs) if job.epochs else None
    runner.hooks_may_stop = bool(job.hooks.others) or job.hooks.replaces("after_train_iter", "on_iter_backward")
    runner.draw = job.epochs.start if job.epochs else job.last_step or 0
    training = job.training.open(runner, "train")
    validation = job.validation.open(runner, "val") if job.validation else None
    runner.call_hooks("before_run")
    while not runner.anyone_stops() and (
        runner.epochs in job.epochs if job.epochs else runner.global_step < (job.last_step or 0)
    ):
        # Seeded by the epoch, so that one which is redone after a restart draws the same numbers.
        randomness.seed_everything(derive_key("epoch", runner.blueprint.seed, runner.rank, runner.epochs))
        runner.call_hooks("before_train_epoch")
        if runner.anyone_stops():
            break
        began, timers = time.perf_counter(), _Timers()
        figures = _train(runner, job, training, timers)
        if validation is not None:
            figures = _joined(figures, _validate(runner, job.hooks, validation, None, timers))
        if job.profile:
            figures = _with_profile(runner, figures, timers)
        runner.epoch_stats = dict(figures.overall)
        job.hooks.main.on_lr_adjust(runner)
        runner.epochs += 1
        runner.call_hooks("after_train_epoch")
        if checkpoint := runner.snapshot():
            runner.context.send(EpochDone(figures, time.perf_counter() - began, checkpoint), wait=True)
    runner.call_hooks("after_run")
    if (job.hooks.others or job.hooks.replaces("before_run", "after_run")) and (checkpoint := runner.snapshot()):
        runner.context.send(checkpoint)


def evaluate(runner: EstimatorRunner, job: Evaluate) -> Figures:
    runner.hooks, timers = [job.hooks.main, *job.hooks.others], _Timers()
    figures = _validate(runner, job.hooks, job.data.open(runner, "val"), job.steps, timers)
    return _with_profile(runner, figures, timers) if job.profile else figures


def predict(runner: EstimatorRunner, hooks: Hooks, batches: Iterable[Any], keep: Callable[[Any], None]) -> None:
    """Hand `keep` each batch's predictions: an array, or a list of them for a model with several outputs."""

    class Keeper:
        """A hook of its own, the last, so that it gets what the others have made of the output."""

        def after_pred_iter(self, runner: Runner) -> None:
            several = isinstance(runner.output, list | tuple)
            arrays = [_as_predictions(each, runner.rows) for each in spread(runner.output)]
            keep(arrays if several else arrays[0])

    runner.hooks = [hooks.main, *hooks.others, Keeper()]
    runner.call_hooks("before_pred_epoch")
    with _pacing(runner, "Predicting", batches, None) as paced:
        runner.infer(paced, lambda _: hooks.main.on_pred_forward(runner), phase="pred")
    runner.call_hooks("after_pred_epoch")


def _train(runner: EstimatorRunner, job: Fit, batches: Iterable[Any], timers: _Timers) -> Figures:
    main, own_loss, own_last_loss, own_rows = job.hooks.main, Mean(), math.nan, 0
    update = main.on_iter_backward
    if job.hooks.replaces("on_iter_backward") and runner.size > 1:
        update = partial(_on_global_gradients, update)

    def forward(_: Runner) -> None:
        with timers.timing("fwd"):
            main.on_train_forward(runner)
        if not isinstance(runner.loss, Tensor):
            raise ConfigError(f"on_iter_forward must set runner.loss to a tensor, but it is {runner.loss!r}.")

    def backward(_: Runner) -> None:
        nonlocal own_last_loss, own_rows
        with timers.timing("bwd"):
            update(runner)
        own_rows += runner.rows
        if runner.weight:
            own_last_loss = runner.loss.item()
            own_loss.add_mean(own_last_loss, runner.rows)

    runner.forward, runner.backward = forward, backward
    steps = None if job.last_step is None else job.last_step - runner.global_step
    with timers.timing("train_epoch"), _pacing(runner, f"Epoch {runner.epochs + 1}", batches, steps) as paced:
        totals = runner.train_epoch(paced)
    timers.add("data", totals.data_seconds, totals.steps)
    if not totals.steps:
        raise DataError("The training data gave no batches. Check that it has rows, and more than drop_last drops.")
    runner.check_weights()

    def record(rows: int, loss: float | None, last_loss: float) -> dict[str, Any]:
        counts = {"epoch": runner.epochs + 1, "batch_count": totals.steps, "num_samples": rows}
        return counts | {"train_loss": math.nan if loss is None else loss, "last_train_loss": last_loss}

    own = record(own_rows, own_loss.result(), own_last_loss)
    return Figures(record(totals.rows, totals.loss, totals.last_loss), runner.collectives.gather(own))


def _on_global_gradients(update: Callable[[EstimatorRunner], None], runner: EstimatorRunner) -> None:
    """Share the gradients as `loss.backward()` ends, so that the user's code after it, such as clipping, sees them."""
    # As DistributedDataParallel does; torch has no public name for this.
    when_backward_ends: Any = torch.autograd.Variable._execution_engine.queue_callback
    runner.loss.register_hook(lambda _: when_backward_ends(runner.share_gradients))
    update(runner)
    # They lie in the exchange's buffer, which it reuses, while the user may be accumulating them.
    for parameter in runner.parameters():
        parameter.grad = None if parameter.grad is None else parameter.grad.clone()


def _validate(
    runner: EstimatorRunner, hooks: Hooks, batches: Iterable[Any], steps: int | None, timers: _Timers
) -> Figures:
    metrics = MetricSet(reader_for(runner.criterion), runner.blueprint.metrics)
    rows = batch_count = 0

    def step(_: Runner) -> None:
        nonlocal rows, batch_count
        runner.target = None
        with timers.timing("eval_fwd"):
            hooks.main.on_val_forward(runner)
        rows, batch_count = rows + runner.rows, batch_count + 1
        if runner.loss is not None:
            metrics.add_loss(float(runner.loss), runner.weight)
        if runner.blueprint.metrics:
            output, target = runner.output, runner.target
            target = fit_target(runner.batch[-1], output, runner.criterion) if target is None else target
            metrics.add(output, target, rows=runner.rows)

    runner.call_hooks("before_val_epoch")
    with timers.timing("validation"), _pacing(runner, "Evaluating", batches, steps) as paced:
        runner.infer(paced, step)
    runner.call_hooks("after_val_epoch")

    shares = runner.collectives.gather((metrics, rows, batch_count))
    if not (all_rows := sum(share[1] for share in shares)):
        raise DataError("The data to evaluate on has no rows.")

    def record(metrics: MetricSet, rows: int, batch_count: int) -> dict[str, Any]:
        results = metrics.result()
        return {"val_loss": results.pop("loss")} | results | {"num_samples": rows, "batch_count": batch_count}

    overall = record(MetricSet.merge(share[0] for share in shares), all_rows, max(share[2] for share in shares))
    return Figures(overall, [record(*share) for share in shares])


def _joined(training: Figures, validation: Figures) -> Figures:
    def join(train: dict[str, Any], val: dict[str, Any]) -> dict[str, Any]:
        return train | {f"val_{name.lower().removeprefix('val_')}": value for name, value in val.items()}

    by_rank = list(map(join, training.by_rank, validation.by_rank))
    return Figures(join(training.overall, validation.overall), by_rank)


def _with_profile(runner: EstimatorRunner, figures: Figures, timers: _Timers) -> Figures:
    profiles = runner.collectives.gather(timers.summary())
    names = dict.fromkeys(itertools.chain(*profiles))
    mean = {name: float(np.mean([each[name] for each in profiles if name in each])) for name in names}
    by_rank = [own | {"profile": profile} for own, profile in zip(figures.by_rank, profiles, strict=True)]
    return Figures(figures.overall | {"profile": mean}, by_rank)


@contextlib.contextmanager
def _pacing(runner: EstimatorRunner, name: str, batches: Iterable[Any], limit: int | None) -> Iterator[Iterator[Any]]:
    """At most `limit` of the batches, numbered for the hooks and reported to the driver."""
    lengths = [length for length in (limit, operator.length_hint(batches)) if length]
    done = 0

    def report() -> None:
        if runner.rank == 0:
            loss = runner.totals.loss if runner.model.training and runner.totals.rows else None
            runner.context.send(Stepped(name, done, min(lengths, default=None), loss))

    def paced(iterator: Iterator[Any]) -> Iterator[Any]:
        nonlocal done
        reported_at = 0.0
        for runner.batch_idx, batch in enumerate(itertools.islice(iterator, limit)):
            if time.monotonic() - reported_at > _PROGRESS_SECONDS:
                reported_at = time.monotonic()
                report()
            done += 1
            yield batch

    # Begun at once, since the workers may settle their order together, and one that is told to stop asks for nothing.
    with iterating(batches) as iterator:
        yield paced(iterator)
        report()


def _as_predictions(output: Any, rows: int) -> np.ndarray:
    if isinstance(output, Tensor):
        output = (output.float() if output.dtype == torch.bfloat16 else output).cpu().numpy()
    if (array := np.asarray(output)).shape[:1] != (rows,):
        found = f"shape {array.shape}" if array.ndim else f"a {type(output).__name__}"
        raise ConfigError(
            f"Predictions must be a tensor with a row for each of the batch's {rows}, or a list of such, not {found}. "
            "Pass a MainCallback whose on_pred_forward sets runner.output to that."
        )
    return array


class _Timers:
    def __init__(self) -> None:
        self._seconds: defaultdict[str, Mean] = defaultdict(Mean)

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.add(name, time.perf_counter() - began, 1)

    def add(self, name: str, seconds: float, times: int) -> None:
        if times:
            self._seconds[name].add_mean(seconds / times, times)

    def summary(self) -> dict[str, Any]:
        means = {f"mean_{name}_s": seconds.result() for name, seconds in self._seconds.items()}
        return means | {f"total_{name}_s": seconds.total for name, seconds in self._seconds.items()}
