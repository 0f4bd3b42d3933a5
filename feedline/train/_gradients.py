"""Give every worker the gradient of the whole global batch, in one collective a step."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from feedline._support.torch import Tensor, torch
from feedline._workers import Collectives
from feedline.errors import TrainingError


class StepTotals(NamedTuple):
    """Over all the workers."""

    rows: int
    weight: float
    """What the mean loss is over: the rows, unless classes are weighted or ignored."""
    loss_sum: float
    stop: bool

    @property
    def loss(self) -> float:
        return self.loss_sum / self.weight if self.weight else math.nan


class GradientExchange:
    """Averages gradients, weighting each worker's as its loss counts.

    The same buffer carries the loss, the wish to stop, and who has a gradient for what. So a parameter that no
    worker's rows reached keeps no gradient, and the optimizer skips it as it would in one process.

    A global batch of `usual_rows` rows is averaged as it is summed, which saves a pass over the gradients.
    """

    def __init__(self, parameters: Sequence[Tensor], collectives: Collectives, usual_rows: int) -> None:
        self._all, self._collectives, self._usual_rows = parameters, collectives, usual_rows
        self._lay_out()

    def _lay_out(self) -> None:
        self._trained = [parameter.requires_grad for parameter in self._all]
        self._parameters = parameters = list(itertools.compress(self._all, self._trained))
        sizes = [parameter.numel() for parameter in parameters]
        wide = any(parameter.dtype == torch.float64 for parameter in parameters)
        self._buffer = torch.zeros(
            sum(sizes) + len(StepTotals.__annotations__) + 2 * len(sizes),
            dtype=torch.float64 if wide else torch.float32,
            device=parameters[0].device if parameters else None,
        )
        self._gradients, self._tallies = self._buffer[: sum(sizes)], self._buffer[sum(sizes) :]
        pieces = self._gradients.split(sizes) if sizes else ()
        self._slots = [piece.view(parameter.shape) for piece, parameter in zip(pieces, parameters, strict=True)]

    @torch.no_grad()
    def __call__(self, own: StepTotals) -> StepTotals:
        if [parameter.requires_grad for parameter in self._all] != self._trained:  # A hook has frozen or thawed some.
            self._lay_out()
        dense, sparse = [], []
        for parameter, slot in zip(self._parameters, self._slots, strict=True):
            gradient = parameter.grad if own.weight else None
            dense.append(gradient is not None and not gradient.is_sparse)
            sparse.append(gradient is not None and gradient.is_sparse)
            if gradient is None:
                slot.zero_()
            else:
                torch.mul(gradient.to_dense().to(slot.dtype), own.weight / self._usual_rows, out=slot)
        self._tallies.copy_(torch.tensor([*own, *dense, *sparse], dtype=self._buffer.dtype))
        self._collectives.sum(self._buffer)
        rows, weight, loss_sum, stop, *holders = self._tallies.tolist()
        if weight:
            if weight != self._usual_rows:
                self._gradients.div_(weight / self._usual_rows)
            self._hand_back(dense=holders[: len(dense)], sparse=holders[len(dense) :])
        return StepTotals(round(rows), weight, loss_sum, stop > 0)

    def _hand_back(self, dense: list[float], sparse: list[float]) -> None:
        for parameter, slot, is_dense, is_sparse in zip(self._parameters, self._slots, dense, sparse, strict=True):
            if not is_dense:
                parameter.grad = slot.to(parameter.dtype).to_sparse(1) if is_sparse else None
            elif parameter.is_contiguous():
                parameter.grad = slot.to(parameter.dtype)
            else:  # Fused optimizers take a gradient to be laid out like its parameter.
                parameter.grad = torch.empty_like(parameter).copy_(slot)


@contextlib.contextmanager
def syncing_own_update(
    update: Callable[[Any], None],
    optimizer: Any,
    parameters: Sequence[Tensor],
    sync: Callable[[], StepTotals],
    synced: Callable[[], StepTotals | None],
) -> Iterator[Callable[[Any], None]]:
    """A user's own `update`, which calls `backward` and the optimizer when it likes, made to see global gradients.

    `parameters` are those that workers exchange: none for a lone worker. `synced` gives this step's `sync`, if any.
    """
    late_in_step: StepTotals | None = None

    def sync_first(*_: object) -> None:
        sync()

    def note_backward(_: Tensor) -> None:
        nonlocal late_in_step
        late_in_step = synced() or late_in_step

    def refuse_late_backward(*_: object) -> None:
        if late_in_step is synced():
            raise TrainingError(
                "A backward pass came after this step's gradients were exchanged, so the workers' weights would "
                "drift apart. Add the losses up and call backward once, with no closure, or use one worker."
            )

    def on_global_gradients(runner: Any) -> None:
        # As `backward` ends, so that clipping sees them. DistributedDataParallel does this; it has no public name.
        when_backward_ends: Any = torch.autograd.Variable._execution_engine.queue_callback
        runner.loss.register_hook(lambda _: when_backward_ends(sync))
        update(runner)
        # They lie in the exchange's buffer, which it reuses, while the user may be accumulating them.
        for parameter in parameters:
            parameter.grad = None if parameter.grad is None else parameter.grad.clone()

    with contextlib.ExitStack() as hooks:
        hooks.enter_context(optimizer.register_step_pre_hook(sync_first))
        hooks.enter_context(optimizer.register_step_post_hook(refuse_late_backward))
        for parameter in parameters:
            if parameter.requires_grad:
                hooks.enter_context(parameter.register_post_accumulate_grad_hook(note_backward))
        yield on_global_gradients if parameters else update


@torch.no_grad()
def copy_from_rank_zero(tensors: Iterable[Tensor], collectives: Collectives, workers: int) -> None:
    """One broadcast, of bytes, since no strategy carries every type."""
    if workers == 1 or not (tensors := [tensor for tensor in tensors if tensor.numel() and not tensor.is_sparse]):
        return
    pieces = [tensor.detach().contiguous().view(-1).view(torch.uint8) for tensor in tensors]
    joined = torch.cat(pieces)
    collectives.broadcast(joined)
    for tensor, piece in zip(tensors, joined.split([len(piece) for piece in pieces]), strict=True):
        tensor.copy_(piece.clone().view(tensor.dtype).view(tensor.shape))
