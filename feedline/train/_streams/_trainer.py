"""RaySGD's trainer: the estimator's workers, driven an epoch at a time."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from operator import methodcaller
from typing import Any, Literal, Self

from pydantic import PositiveInt

from feedline._support.messages import warn
from feedline._support.options import Options
from feedline._workers import Executor, Scaling
from feedline.errors import ConfigError
from feedline.metrics import Mean
from feedline.train._callbacks import Callbacks, Hooks
from feedline.train._estimator._blueprint import Blueprint, checked_recipe
from feedline.train._estimator._feeds import Feed
from feedline.train._estimator._replicas import Replicas
from feedline.train._streams._dataset import Dataset
from feedline.train._streams._feeding import Feeder, StreamFeed


class _Settings(Options):
    scheduler_step_freq: Literal["batch", "epoch", "manual"] | None = None
    backend: Literal["auto", "gloo", "nccl", "horovod"] = "auto"
    data_creator: Callable[..., Any] | None = None
    num_steps: PositiveInt | None = None


class TorchTrainer:
    """Trains an epoch at a time on Ray workers, which start now and keep the model until `shutdown`.

    Args:
        model_creator: Takes the config and returns the model. Each worker calls it.
        optimizer_creator: Takes the model and the config.
        loss_creator: Takes the config and returns a loss that is a mean over rows. A loss, or its class, will also do.
        scheduler_creator: Takes the optimizer and the config.
        data_creator: Takes the config and returns a loader, or one for training and one for validation. Their batch
            sizes are per worker. It may be None.
        num_workers: How many train.
        config: For the creators.
        scheduler_step_freq: "batch", "epoch", or "manual" for `update_scheduler`.
        use_gpu: Whether each worker takes a GPU, or "auto" if there are enough.
        initialization_hook: Runs on each worker, and again after a restart.
        backend: "horovod", or else torch.distributed is used.
        use_tqdm: Whether to draw progress bars.
        max_retries: Restarts after lost workers, in each call; -1 never gives up.
        timeout_s: Seconds without a step after which the workers count as frozen.
    """

    def __init__(
        self,
        *,
        model_creator: Callable[..., Any],
        data_creator: Callable[..., Any] | None,
        optimizer_creator: Callable[..., Any],
        loss_creator: Any,
        num_workers: int = 1,
        config: Mapping[Any, Any] | None = None,
        scheduler_creator: Callable[..., Any] | None = None,
        scheduler_step_freq: str | None = None,
        use_gpu: bool | Literal["auto"] = False,
        initialization_hook: Callable[[], None] | None = None,
        backend: str = "auto",
        use_tqdm: bool = False,
        max_retries: int = 3,
        timeout_s: float = 1800,
    ) -> None:
        given = {"scheduler_step_freq": scheduler_step_freq, "backend": backend, "data_creator": data_creator}
        _Settings.parse(given, "TorchTrainer")
        recipe = checked_recipe(model_creator, optimizer_creator, loss_creator, scheduler_creator)
        if optimizer_creator is None:
            raise ConfigError("TorchTrainer needs an optimizer_creator, a function of the model and the config.")
        if scheduler_creator and scheduler_step_freq is None:
            message = "The scheduler will not be stepped. Set scheduler_step_freq to 'batch', 'epoch' or 'manual'."
            warn(message)
        placing = {"num_workers": num_workers, "use_gpu": None if use_gpu == "auto" else use_gpu}
        strategy = "horovod" if backend == "horovod" else "ddp"
        scaling = Scaling.parse(placing | {"strategy": strategy, "timeout_s": timeout_s}, "TorchTrainer")
        self._loaders = _Loaders(data_creator) if data_creator else None
        self._replicas = Replicas(
            Executor(scaling, max_retries=max_retries, setup=initialization_hook),
            Blueprint(
                model_creator,
                recipe,
                dict(config or {}),
                {"val_accuracy": _ClassAccuracy()},
                scheduler_step_freq or "manual",
            ),
            use_tqdm=use_tqdm,
        )

    def train(
        self,
        dataset: Dataset | None = None,
        num_steps: int | None = None,
        *,
        profile: bool = False,
        reduce_results: bool = True,
    ) -> Any:
        """Train for an epoch.

        Args:
            dataset: A stream to go further along, in place of the training loader.
            num_steps: Where the epoch ends. By default, after one pass over the data.
            profile: Whether to add `profile`, a dict of the seconds that each part took.
            reduce_results: If false, each dict becomes a list of them by worker.

        Returns:
            `epoch`, `batch_count`, `num_samples`, `train_loss` and `last_train_loss`.
        """
        _Settings.parse({"num_steps": num_steps}, "train")
        replicas, feeder = self._replicas, None
        feed: Feed
        if dataset is not None:
            feeder = Feeder(dataset, replicas.executor.group, self._stream_steps(dataset, num_steps))
            # The feeder ends the epoch, so that no parcel is left over for the next.
            feed, num_steps = StreamFeed(dataset._maker), None
        elif self._loaders:
            feed = self._loaders
        else:
            raise ConfigError("There is nothing to train on. Pass a dataset, or give TorchTrainer a data_creator.")
        (ended,) = replicas.fit(feed, None, Callbacks(None), epochs=1, steps=num_steps, profile=profile, feeder=feeder)
        return ended.record if reduce_results else ended.by_rank

    def validate(self, num_steps: int | None = None, *, profile: bool = False, reduce_results: bool = True) -> Any:
        """The validation loader's `val_loss`, `num_samples` and `val_accuracy` (None without classes).

        Args:
            num_steps: How many batches to take. By default, all.
            profile: Whether to add `profile`, a dict of the seconds that each part took.
            reduce_results: If false, each dict becomes a list of them by worker.
        """
        _Settings.parse({"num_steps": num_steps}, "validate")
        if (loaders := self._loaders) is None or not all(
            self._replicas.run(lambda each: loaders.has_validation(each.runner))
        ):
            raise ConfigError("There is no validation data. data_creator must return two loaders: train, validation.")
        overall, by_rank = self._replicas.run(methodcaller("evaluate", self._loaders, Hooks(), num_steps, profile))[0]
        return overall if reduce_results else by_rank

    def update_scheduler(self, metric: float) -> None:
        """Step a scheduler whose `scheduler_step_freq` is "manual".

        Args:
            metric: For `ReduceLROnPlateau`.
        """
        self._replicas.change(methodcaller("step_scheduler", metric))

    def get_model(self) -> Any:
        """The trained model: on the CPU, in evaluation mode."""
        return self._replicas.model()

    def save(self, checkpoint: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None) -> str:
        """Write the model, optimizer and scheduler to one safetensors file.

        Args:
            checkpoint: A path or URL, which is also returned.
            storage_options: For fsspec, to reach a URL.
        """
        self._replicas.save(checkpoint, storage_options)
        return os.fspath(checkpoint)

    def load(
        self,
        checkpoint: str | os.PathLike[str],
        *,
        allow_pickle: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Go on from what `save` wrote.

        Args:
            checkpoint: The file's path or URL.
            allow_pickle: Whether it may be a file of RaySGD's. Loading one runs its code.
            storage_options: For fsspec, to reach a URL.
        """
        self._replicas.load(checkpoint, storage_options, allow_pickle=allow_pickle)

    def shutdown(self, force: bool = False) -> None:
        """Stop the workers. `get_model` and `save` go on working.

        Args:
            force: Has no effect: workers are always stopped at once.
        """
        self._replicas.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def _stream_steps(self, dataset: Dataset, num_steps: int | None) -> int:
        if not isinstance(dataset, Dataset):
            raise ConfigError(f"dataset must be a feedline.train.Dataset, not a {type(dataset).__name__}.")
        if (steps := num_steps or dataset._steps_per_pass(self._replicas.size)) is None:
            raise ConfigError("This Dataset has no length and repeats for ever. Pass num_steps.")
        return max(1, steps)


@dataclass(frozen=True)
class _Loaders:
    """Each worker calls the creator once, when it first needs either loader."""

    creator: Callable[..., Any]

    def has_validation(self, runner: Any) -> bool:
        from feedline.loader.torch import create_loader

        if runner.train_loader is None:
            made = create_loader(runner, "train", self.creator)
            loaders = list(made) if isinstance(made, tuple | list) and len(made) in (1, 2) else [made]
            runner.train_loader, runner.val_loader = [*loaders, None][:2]
        return runner.val_loader is not None

    def open(self, runner: Any, phase: str, draw: int = 0) -> Iterable[Any]:
        from feedline.loader.torch import deal_loader

        self.has_validation(runner)
        return deal_loader(runner, runner.train_loader if phase == "train" else runner.val_loader)


class _ClassAccuracy(Mean):
    """A metric and its tally. It has no value unless the batches are classes' scores and class numbers."""

    def new_tally(self) -> _ClassAccuracy:
        return _ClassAccuracy()

    def add(self, output: Any, target: Any) -> None:  # type: ignore[override]
        if getattr(output, "ndim", 0) == 2 and getattr(target, "shape", None) == output.shape[:1]:
            self.add_mean(float((output.argmax(1) == target).double().mean()), len(output))
