"""The one training loop. A front supplies its batches, its forward pass and its hooks."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline._support.torch import Tensor, nn, torch
from feedline._workers import current, join_collectives
from feedline.errors import TrainingError
from feedline.train._gradients import GradientExchange, StepTotals, copy_from_rank_zero
from feedline.train._nested import count_rows, map_leaves

Step = Callable[["Runner"], None]


@dataclass
class EpochTotals:
    """An epoch so far. Rows and losses are over all workers; times are this worker's."""

    steps: int = 0
    rows: int = 0
    loss_sum: float = 0.0
    last_loss: float = math.nan
    seconds: float = 0.0
    data_seconds: float = 0.0

    @property
    def loss(self) -> float:
        return self.loss_sum / self.rows if self.rows else math.nan


def worker_device() -> torch.device:
    gpu = current().gpu
    return torch.device("cpu") if gpu is None else torch.device("cuda", gpu)


def to_device(value: Any, device: torch.device) -> Any:
    """Nested arrays and tensors as tensors on `device`. Copies to a GPU go through pinned memory and do not block."""

    def move(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf":
            leaf = torch.from_numpy(leaf if leaf.flags.writeable else leaf.copy())
        if not isinstance(leaf, Tensor) or leaf.device == device:
            return leaf
        return leaf.pin_memory().to(device, non_blocking=True) if leaf.is_cpu else leaf.to(device)

    return map_leaves(move, value)


class Runner:
    """One worker's part in training. Make it on every worker at once, with the model already on `worker_device()`.

    `forward` reads `batch` and sets `output` and `loss`, the mean over this worker's rows. It is skipped for an empty
    share. `backward` replaces `descend`; `optimizer.step()` shares the gradients if it has not done so itself.
    Each hook may have any of `before_` or `after_` with `train_iter`, `val_iter` or `pred_iter`, and whatever other
    events its front passes to `call_hooks`. Steps and hooks take the runner. `global_batch_size` is only a hint,
    for speed.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: Any = None,
        *,
        forward: Step,
        backward: Step | None = None,
        hooks: Sequence[object] = (),
        criterion: Any = None,
        scheduler: Any = None,
        step_scheduler_each_batch: bool = False,
        mixed_precision: bool = False,
        global_batch_size: int = 1,
    ) -> None:
        self.model, self.optimizer, self.criterion, self.scheduler = model, optimizer, criterion, scheduler
        self.forward, self.backward, self.hooks = forward, backward or Runner.descend, list(hooks)
        self.context = current()
        self.collectives = join_collectives()
        self.device = worker_device()
        self.batch: Any = None
        self.output: Any = None
        self.target: Any = None
        self.loss: Any = None
        self.rows = 0
        """In this worker's share of the current batch."""
        self.weight: float = 0
        """What `loss` is the mean over: the rows, unless `forward` sets another."""
        self.global_step = 0
        """Steps completed."""
        self.totals = EpochTotals()
        self.stop = False
        """A hook sets this to end training. Every worker's becomes true at the same step."""
        self.hooks_may_stop = False
        """Whether to ask every worker after each step. Otherwise they learn of a stop during the next."""
        self._step_scheduler_each_batch = step_scheduler_each_batch
        self._mixed_precision = mixed_precision
        self._usual_rows = global_batch_size
        self._exchange: GradientExchange | None = None
        self._shared: StepTotals | None = StepTotals(0, 0, 0.0, False)
        self._copy_from_rank_zero(itertools.chain(self.parameters(), model.buffers()))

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

    def call_hooks(self, event: str) -> None:
        for hook in self.hooks:
            if method := getattr(hook, event, None):
                method(self)

    def train_epoch(self, batches: Iterable[Any], totals: EpochTotals | None = None) -> EpochTotals:
        """Step through this worker's `batches`, adding to `totals`.

        A worker that runs out first joins the others' steps with no rows, so any lengths are safe.
        """
        self.totals = totals = totals or EpochTotals()
        self.model.train()
        if self.context.world_size > 1:
            self._exchange = GradientExchange(self.parameters(), self.collectives, self._usual_rows)
        with self._sharing_before_steps(), iterating(batches) as remaining:
            while True:
                began = time.perf_counter()
                self._load(None if self.stop else next(remaining, None))
                totals.data_seconds += time.perf_counter() - began
                shared = self._step()
                totals.seconds += time.perf_counter() - began
                self.stop = self.stop or shared.stop
                if not shared.rows:
                    return totals
                self.global_step += 1
                totals.steps += 1
                totals.rows += shared.rows
                totals.loss_sum += shared.loss * shared.rows
                totals.last_loss = shared.loss
                if self.scheduler and self._step_scheduler_each_batch:
                    _advance(self.scheduler, shared.loss)
                if self.batch is not None:
                    self.call_hooks("after_train_iter")
                if shared.stop or (self.hooks_may_stop and self.anyone_stops()):
                    return totals

    def anyone_stops(self) -> bool:
        wishes = torch.tensor([float(self.stop)], device=self.device)
        self.collectives.sum(wishes)
        self.stop = bool(wishes)
        return self.stop

    def descend(self) -> None:
        """The usual backward pass and update."""
        self.optimizer.zero_grad()
        if self.rows:
            self.loss.backward()
        self.share_gradients()
        self.optimizer.step()

    def follow(self) -> None:
        """The update of a worker that had no rows, once it has the others' gradients."""
        self.optimizer.step()

    def share_gradients(self) -> StepTotals:
        """Make this step's gradients those of the global batch. Later calls in the same step do nothing."""
        if self._shared is None:
            loss_sum = self.loss.item() * self.weight if self.weight else 0.0
            own = StepTotals(self.rows, self.weight, loss_sum, self.stop or self.context.interrupted)
            self._shared = self._exchange(own) if self._exchange else own
            if self._shared.rows and not math.isfinite(self._shared.loss):
                raise TrainingError(
                    f"The loss is {'NaN' if math.isnan(self._shared.loss) else 'infinite'} at step "
                    f"{self.global_step + 1}. Lower the learning rate, or check the model and the loss."
                )
        return self._shared

    def infer(self, batches: Iterable[Any], step: Step, *, phase: str = "val") -> None:
        """Call `step` on each of this worker's batches, without gradients. Every worker calls this, with any number."""
        self.sync_buffers()
        self.model.eval()
        with torch.no_grad(), iterating(batches) as remaining:
            for batch in remaining:
                self._load(batch)
                if self.rows:
                    self.call_hooks(f"before_{phase}_iter")
                    with self._autocast():
                        step(self)
                    self.call_hooks(f"after_{phase}_iter")

    def sync_buffers(self) -> None:
        """Take rank 0's running statistics, as DistributedDataParallel does."""
        self._copy_from_rank_zero(self.model.buffers())

    def step_scheduler(self, loss: float) -> None:
        """End an epoch for a scheduler that counts epochs."""
        if self.scheduler and not self._step_scheduler_each_batch:
            _advance(self.scheduler, loss)

    def state_dict(self) -> dict[str, Any]:
        state = {name: part.state_dict() for name, part in self._stateful().items()}
        return state | {"global_step": self.global_step}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, part in self._stateful().items():
            if name in state:
                part.load_state_dict(state[name])
        self.global_step = state["global_step"]
        self.model.zero_grad()  # They were the old weights' gradients, and a step that accumulates would add to them.

    def _stateful(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in ("model", "optimizer", "scheduler", "criterion")}
        return {name: part for name, part in parts.items() if hasattr(part, "state_dict")}

    def _load(self, batch: Any) -> None:
        self.batch = to_device(batch, self.device)
        self.rows = self.weight = 0 if batch is None else self._count_rows(batch)
        self.output = self.loss = None
        self.context.beat()

    def _count_rows(self, batch: Any) -> int:
        return count_rows(batch)

    def _step(self) -> StepTotals:
        self._shared = None
        if self.batch is not None:
            self.call_hooks("before_train_iter")
        if self.rows:
            with self._autocast():
                self.forward(self)
            self.backward(self)
        elif self.share_gradients().rows:
            self.follow()
        return self.share_gradients()

    def _autocast(self) -> contextlib.AbstractContextManager[Any]:
        # bfloat16 has float32's range, so the loss needs no scaling.
        return torch.autocast(self.device.type, torch.bfloat16) if self._mixed_precision else contextlib.nullcontext()

    @contextlib.contextmanager
    def _sharing_before_steps(self) -> Iterator[None]:
        """For a user's own update, which calls the optimizer when it likes."""
        late_in_step: StepTotals | None = None

        def share(*_: object) -> None:
            self.share_gradients()

        def note(_: Tensor) -> None:
            nonlocal late_in_step
            late_in_step = self._shared or late_in_step

        def check(*_: object) -> None:
            if late_in_step is self._shared:
                raise TrainingError(
                    "A backward pass came after this step's gradients were shared, so the workers' weights would "
                    "drift apart. Add the losses up and call backward once, with no closure, or use one worker."
                )

        with contextlib.ExitStack() as hooks:
            if self.backward is not Runner.descend:
                hooks.enter_context(self.optimizer.register_step_pre_hook(share))
                hooks.enter_context(self.optimizer.register_step_post_hook(check))
                for parameter in self.parameters() if self._exchange else ():
                    if parameter.requires_grad:
                        hooks.enter_context(parameter.register_post_accumulate_grad_hook(note))
            yield

    def _copy_from_rank_zero(self, tensors: Iterable[Tensor]) -> None:
        if self.context.world_size > 1:
            copy_from_rank_zero(tensors, self.collectives)


def _advance(scheduler: Any, loss: float) -> None:
    if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
        scheduler.step(loss)
    else:
        scheduler.step()


def is_lazy(model: nn.Module) -> bool:
    """Whether some weights get their shapes from the first batch."""
    return any(map(nn.parameter.is_lazy, itertools.chain(model.parameters(), model.buffers())))


@contextlib.contextmanager
def iterating(batches: Iterable[Any]) -> Iterator[Iterator[Any]]:
    """Stop a loader's background work however the epoch ends. An iterator that the caller made stays open."""
    iterator = iter(batches)
    try:
        yield iterator
    finally:
        if iterator is not batches and hasattr(iterator, "close"):
            iterator.close()
