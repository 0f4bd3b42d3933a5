"""A worker's copy of the model, as callbacks see it, and its passes over batches: training and inference."""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
import time
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from feedline._support import randomness
from feedline._support.nested import count_rows
from feedline._support.torch import Tensor, nn, torch
from feedline._workers import current, join_collectives
from feedline.errors import ConfigError, TrainingError
from feedline.runs import encode_state
from feedline.train._callbacks import Hooks
from feedline.train._devices import to_device, worker_device
from feedline.train._gradients import GradientExchange, StepTotals, copy_from_rank_zero, syncing_own_update
from feedline.train._messages import Progress, SaveFile

_PROGRESS_SECONDS = 0.25

Describe = Callable[[int, int | None], Progress]
"""Takes the batches done, and how many there are if that is known."""


@dataclass
class EpochTotals:
    """An epoch so far. Checkpoints store these fields."""

    steps: int = 0
    rows: int = 0
    loss_sum: float = 0.0
    last_loss: float = math.nan
    seconds: float = 0.0
    data_seconds: float = 0.0

    @property
    def loss(self) -> float:
        return self.loss_sum / self.rows if self.rows else math.nan

    def add(self, rows: int, loss: float) -> None:
        self.steps += 1
        self.rows += rows
        self.loss_sum += loss * rows
        self.last_loss = loss


class Timers:
    def __init__(self) -> None:
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._counts: Counter[str] = Counter()

    def add(self, name: str, seconds: float, count: int = 1) -> None:
        self._seconds[name] += seconds
        self._counts[name] += count

    def summary(self) -> dict[str, float]:
        means = {f"mean_{name}_s": total / self._counts[name] for name, total in self._seconds.items()}
        return means | {f"total_{name}_s": total for name, total in self._seconds.items()}


class Runner(ABC):
    """Make it on every worker at once, with the model already on `worker_device()`.

    A front says what a batch means, in `compute_loss`. `global_batch_size` is only a hint, for speed.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: Any = None,
        *,
        criterion: Any = None,
        scheduler: Any = None,
        scheduler_step_freq: str = "epoch",
        config: dict[Any, Any] | None = None,
        global_batch_size: int = 1,
    ) -> None:
        self.context, self.collectives, self.device = current(), join_collectives(), worker_device()
        self.rank, self.size = self.context.rank, self.context.world_size
        self.model, self.optimizer, self.criterion, self.scheduler = model, optimizer, criterion, scheduler
        self.config, self.hooks = {} if config is None else config, Hooks()
        self.batch: Any = None
        self.output: Any = None
        self.target: Any = None
        self.loss: Any = None
        self.batch_idx = -1
        self.rows = 0
        """In this worker's share of the current batch."""
        self.weight: float = 0
        """What `loss` is the mean over: the rows, unless `compute_loss` sets another."""
        self.global_step = self.epochs = 0
        """Completed, since the model was made."""
        self.num_epochs: int | None = None
        self.epoch_stats: dict[str, Any] = {}
        self.stop = False
        self.reset_totals()
        self._scheduler_step_freq, self._usual_rows = scheduler_step_freq, global_batch_size
        self._exchange: GradientExchange | None = None
        self._synced: StepTotals | None = StepTotals(0, 0, 0.0, False)
        self._user_values: dict[Any, Any] = {}
        copy_from_rank_zero(itertools.chain(self.parameters(), model.buffers()), self.collectives, self.size)

    @abstractmethod
    def compute_loss(self) -> None:
        """Set `output` and `loss`, the mean over this worker's rows, from `batch`."""

    def reset_totals(self) -> None:
        self.totals, self.timers = EpochTotals(), Timers()
        self.own_rows, self.own_totals = 0, EpochTotals()
        """This worker's part of `totals`. The latter leaves out the steps in which its rows had no weight."""

    def train(
        self, batches: Iterable[Any], limit: int | None = None, describe: Describe | None = None
    ) -> Generator[None, None, None]:
        """Take a step for each of this worker's batches, and yield after it.

        A worker that runs out first joins the others' steps with no rows, so any lengths are safe.
        """
        totals, asking = self.totals, self.hooks.may_stop_after_a_step
        self.model.train()
        if self.size > 1:
            self._exchange = GradientExchange(self.parameters(), self.collectives, self._usual_rows)
        with self._updating() as update, self._paced(batches, limit, describe) as remaining:
            while True:
                began = time.perf_counter()
                self._load(None if self.stop else next(remaining, None))
                totals.data_seconds += time.perf_counter() - began
                step = self._step(update)
                totals.seconds += time.perf_counter() - began
                self.stop = self.stop or step.stop
                if not step.rows:
                    return
                self.global_step += 1
                totals.add(step.rows, step.loss)
                if self._scheduler_step_freq == "batch":
                    self.step_scheduler(step.loss)
                if self.batch is not None:
                    self.call_hooks("after_train_iter")
                yield
                if step.stop or (asking and self.anyone_stops()):
                    return

    def infer(
        self,
        phase: Literal["val", "pred"],
        batches: Iterable[Any],
        collect: Callable[[], None],
        limit: int | None = None,
        describe: Describe | None = None,
    ) -> None:
        """Run the model on each batch, for `collect` to read its `output`. Every worker calls this, with any number."""
        forward = getattr(self.hooks.main, f"on_{phase}_forward")
        self.call_hooks(f"before_{phase}_epoch")
        # Rank 0's running statistics count, as under DistributedDataParallel.
        copy_from_rank_zero(self.model.buffers(), self.collectives, self.size)
        self.model.eval()
        with torch.no_grad(), self._paced(batches, limit, describe) as remaining:
            for batch in remaining:
                self._load(batch)
                if not self.rows:
                    continue
                self.target = None
                self.call_hooks(f"before_{phase}_iter")
                self._timed("eval_fwd", forward)
                # Metrics judge the model's own output, while predictions are what the hooks have made of it.
                if phase == "val":
                    collect()
                self.call_hooks(f"after_{phase}_iter")
                if phase == "pred":
                    collect()
        self.call_hooks(f"after_{phase}_epoch")

    def sync_gradients(self) -> StepTotals:
        """Make this step's gradients those of the global batch. Later calls in the same step do nothing."""
        if self._synced is None:
            loss = self.loss.item() if self.weight else 0.0
            self.own_rows += self.rows
            if self.weight:
                self.own_totals.add(self.rows, loss)
            own = StepTotals(self.rows, self.weight, loss * self.weight, self.stop or self.context.interrupted)
            self._synced = step = self._exchange(own) if self._exchange else own
            if step.rows and not math.isfinite(step.loss):
                raise TrainingError(
                    f"The loss is {'NaN' if math.isnan(step.loss) else 'infinite'} at step "
                    f"{self.global_step + 1}. Lower the learning rate, or check the model and the loss."
                )
        return self._synced

    def step_scheduler(self, loss: float) -> None:
        if isinstance(self.scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            self.scheduler.step(loss)
        elif self.scheduler:
            self.scheduler.step()

    def end_schedule_epoch(self) -> None:
        if self._scheduler_step_freq == "epoch":
            losses = map(self.epoch_stats.get, ("validation_loss", "val_loss", "train_loss"))
            self.step_scheduler(next(loss for loss in losses if loss is not None))

    def call_hooks(self, event: str) -> None:
        getattr(self.hooks.main, event)(self)
        for hook in self.hooks.others:
            getattr(hook, event)(self)

    def anyone(self, flag: bool) -> bool:
        """Whether `flag` is true on any worker. All must ask at once."""
        flags = torch.tensor([float(flag)], device=self.device)
        self.collectives.sum(flags)
        return bool(flags)

    def anyone_stops(self) -> bool:
        self.stop = self.anyone(self.stop)
        return self.stop

    def send(self, message: object) -> None:
        """Rank 0's message goes to the driver, and is handled when this returns."""
        if self.rank == 0:
            # Callbacks in the calling process may draw random numbers, which a resumed run would not repeat.
            with randomness.set_aside():
                self.context.send(message, wait=True)

    def parameters(self) -> list[Tensor]:
        """The model's, and any others that the optimizer trains."""
        groups = self.optimizer.param_groups if self.optimizer else ()
        return list(dict.fromkeys(itertools.chain(self.model.parameters(), *(group["params"] for group in groups))))

    def check_weights(self) -> None:
        """A finite loss can still have a NaN gradient. Such weights must not displace a good checkpoint."""
        if not all(torch.isfinite(weight).all() for weight in self.parameters() if weight.requires_grad):
            raise TrainingError(
                f"The weights are NaN or infinite after step {self.global_step}. "
                "Lower the learning rate, or check the model and the loss."
            )

    def state_dict(self) -> dict[str, Any]:
        state = {name: part.state_dict() for name, part in self.stateful_parts().items()}
        return state | {"global_step": self.global_step}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, part in self.stateful_parts().items():
            if name in state:
                part.load_state_dict(state[name])
        self.global_step = state["global_step"]
        self.model.zero_grad()  # They were the old weights' gradients, and a step that accumulates would add to them.

    def save_checkpoint(
        self, filepath: str, save_weights_only: bool = False, storage_options: Mapping[str, Any] | None = None
    ) -> None:
        """Have the driver write a file that an estimator's `load` reads. Only rank 0's call counts."""
        if self.rank == 0:
            state = self.state_dict() | {"epochs": self.epochs}
            kept = ("model", "epochs", "global_step") if save_weights_only else state
            self.send(SaveFile(filepath, encode_state({name: state[name] for name in kept}), storage_options))

    def put(self, key: Any, value: Any) -> None:
        """Keep a value for a later hook on this worker."""
        self._user_values[key] = value

    update = put

    def get(self, key: Any) -> Any:
        return self._user_values.get(key)

    def remove(self, key: Any) -> None:
        self._user_values.pop(key, None)

    def stateful_parts(self) -> dict[str, Any]:
        """What a checkpoint holds the `state_dict` of, by name."""
        parts = {name: getattr(self, name) for name in ("model", "optimizer", "scheduler", "criterion")}
        return {name: part for name, part in parts.items() if hasattr(part, "state_dict")}

    def _load(self, batch: Any) -> None:
        self.batch = to_device(batch, self.device)
        self.rows = self.weight = 0 if batch is None else self._count_rows(batch)
        self.output = self.loss = None
        self.context.beat()

    def _count_rows(self, batch: Any) -> int:
        return count_rows(batch)

    def _step(self, update: Callable[[Runner], None]) -> StepTotals:
        self._synced = None
        if self.batch is not None:
            self.call_hooks("before_train_iter")
        if self.rows:
            self._timed("fwd", self.hooks.main.on_train_forward)
            if not isinstance(self.loss, Tensor):
                raise ConfigError(f"on_iter_forward must set runner.loss to a tensor, but it is {self.loss!r}.")
        elif self.sync_gradients().rows:
            self._adopt_others_loss()
        else:
            return self.sync_gradients()
        self._timed("bwd", update)
        return self.sync_gradients()

    def _adopt_others_loss(self) -> None:
        """A worker without rows must make the same update, so it gets a loss whose gradients are the others'."""
        self.output, self.target = torch.empty(0), torch.empty(0)
        self.loss = torch.tensor(self.sync_gradients().loss, device=self.device, requires_grad=True)
        gradients = {each: None if each.grad is None else each.grad.clone() for each in self.parameters()}

        def hand_over(_: Tensor) -> None:
            for parameter, gradient in gradients.items():
                parameter.grad = gradient

        self.loss.register_hook(hand_over)

    def _updating(self) -> contextlib.AbstractContextManager[Callable[[Runner], None]]:
        update = self.hooks.main.on_iter_backward
        if not self.hooks.replaces("on_iter_backward"):
            return contextlib.nullcontext(update)
        watched = self.parameters() if self.size > 1 else []
        return syncing_own_update(update, self.optimizer, watched, self.sync_gradients, lambda: self._synced)

    def _timed(self, name: str, part: Callable[[Runner], None]) -> None:
        began = time.perf_counter()
        part(self)
        self.timers.add(name, time.perf_counter() - began)

    @contextlib.contextmanager
    def _paced(self, batches: Iterable[Any], limit: int | None, describe: Describe | None) -> Iterator[Iterator[Any]]:
        """At most `limit` of the batches, numbered for the hooks and reported to the driver."""
        total, done = min(filter(None, (limit, operator.length_hint(batches))), default=None), 0

        def report() -> None:
            if describe and self.rank == 0:
                self.context.send(describe(done, total))
            randomness.let_others_draw()

        def paced() -> Iterator[Any]:
            nonlocal done
            reported_at = 0.0
            for self.batch_idx, batch in enumerate(itertools.islice(iterator, limit)):
                if time.monotonic() - reported_at > _PROGRESS_SECONDS:
                    report()
                    reported_at = time.monotonic()
                done += 1
                yield batch

        # At once, since the workers may settle their order together, and one that is told to stop asks for nothing.
        iterator = iter(batches)
        try:
            yield paced()
            report()
        finally:  # Stops a loader's background work. An iterator that the caller made stays open.
            if iterator is not batches and hasattr(iterator, "close"):
                iterator.close()


def is_lazy(model: nn.Module) -> bool:
    """Whether some weights get their shapes from the first batch."""
    return any(map(nn.parameter.is_lazy, itertools.chain(model.parameters(), model.buffers())))
