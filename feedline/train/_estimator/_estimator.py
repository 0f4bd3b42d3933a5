"""The estimator's front: it checks arguments, readies the data and sends the workers a job."""

from __future__ import annotations

import contextlib
import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import methodcaller
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt

from feedline._execution import ray_cluster
from feedline._storage import Location
from feedline._support.options import Options
from feedline._workers import Executor, Scaling
from feedline.errors import ConfigError
from feedline.loader import Dataset
from feedline.train._callbacks import Callbacks
from feedline.train._estimator._blueprint import Blueprint, checked_recipe, named_metrics
from feedline.train._estimator._columns import Columns
from feedline.train._estimator._feeds import TableFeed, feeding
from feedline.train._estimator._predictions import predict
from feedline.train._estimator._replicas import Replicas, logger
from feedline.train._settings import storable_config
from feedline.train.callbacks import ModelCheckpoint

Names = Sequence[str] | str | None
Path = str | os.PathLike[str]

# These workers outlive each call. Holding CPUs, they would starve the Ray tasks that make the next call's data.
_RESERVATION = {"CPU": 0.0, "memory": 256 << 20}


class _Settings(Options):
    backend: Literal["ray", "horovod", "torch_distributed"] = "ray"
    workers_per_node: PositiveInt = 1
    log_level: int | Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"] = logging.INFO
    max_retries: int = Field(3, ge=-1)


class _Amounts(Options):
    batch_size: PositiveInt
    epochs: PositiveInt | None = None
    max_steps: PositiveInt | None = None
    num_steps: PositiveInt | None = None


class PyTorchRayEstimator:
    """Trains, evaluates and predicts on Ray workers, which start now and keep the model until `shutdown`.

    Args:
        model_creator: Takes the config and returns the model. Each worker calls it.
        optimizer_creator: Takes the model and the config.
        loss_creator: Takes the config and returns a loss that is a mean over rows. A loss, or its class, will also do.
        scheduler_creator: Takes the optimizer and the config.
        metrics: One, a list or a dict by name: from `feedline.train.metrics`, or functions of (output, target).
        config: For the creators. It may also hold `seed` and `DataLoader` options, but not `batch_size`.
        backend: "ray" for torch.distributed, or "horovod".
        workers_per_node: How many workers each node of the cluster gets.
        sync_stats: Whether each worker's own dict has the losses and metrics over all rows.
        log_level: Of the workers' root logger, and of `feedline.estimator`, which logs each epoch at `INFO`.
        model_dir: The folder for callbacks that have none of their own. By default, a temporary one.
        use_gpu: Whether each worker takes a GPU.
        use_tqdm: Whether to draw progress bars.
        max_retries: Restarts after lost workers, in each call; -1 never gives up.
        timeout_s: Seconds without a step after which the workers count as frozen.
        storage_options: For fsspec, to reach the URLs of `model_dir`, `save`, `load` and callbacks.
    """

    def __init__(
        self,
        *,
        model_creator: Callable[..., Any],
        optimizer_creator: Callable[..., Any] | None = None,
        loss_creator: Any = None,
        metrics: Any = None,
        scheduler_creator: Callable[..., Any] | None = None,
        config: Mapping[Any, Any] | None = None,
        use_tqdm: bool = False,
        backend: str = "ray",
        workers_per_node: int = 1,
        sync_stats: bool = True,
        log_level: int = logging.INFO,
        model_dir: Path | None = None,
        use_gpu: bool = False,
        max_retries: int = 3,
        timeout_s: float = 1800,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if "batch_size" in (config or {}):
            raise ConfigError("batch_size does not belong in config. Pass it to fit, evaluate or predict instead.")
        given = {"backend": backend, "workers_per_node": workers_per_node, "log_level": log_level}
        settings = _Settings.parse(given | {"max_retries": max_retries}, "estimator")
        recipe = checked_recipe(model_creator, optimizer_creator, loss_creator, scheduler_creator)
        self.config = dict(config or {})
        blueprint = Blueprint(
            model_creator, recipe, self.config, named_metrics(metrics), log_level=log_level, sync_stats=sync_stats
        )
        self._model_dir, self._storage_options = model_dir, storage_options
        self._fitted_columns = Columns()
        with ray_cluster.connect():
            nodes = sum(bool(node["Resources"].get("GPU" if use_gpu else "CPU")) for node in ray_cluster.live_nodes())
            placing = {
                "strategy": "horovod" if backend == "horovod" else "ddp",
                "num_workers": max(1, nodes) * settings.workers_per_node,
                "use_gpu": use_gpu,
                "resources_per_worker": _RESERVATION,
                "timeout_s": timeout_s,
            }
            scaling = Scaling.parse(placing, "estimator")
            self._replicas = Replicas(Executor(scaling, max_retries=settings.max_retries), blueprint, use_tqdm=use_tqdm)
        self.num_workers = self._replicas.size

    def fit(
        self,
        data: Any,
        epochs: int = 1,
        max_steps: int | None = None,
        batch_size: int = 32,
        profile: bool = False,
        reduce_results: bool = True,
        feature_cols: Names = None,
        label_cols: Names = None,
        validation_data: Any = None,
        callbacks: Any = None,
    ) -> list[Any]:
        """Train on from where the model stands.

        Args:
            data: Any source, a prepared data set, `XShards`, or `creator(config, batch_size)`, which returns a
                `DataLoader`.
            epochs: How many more to do.
            max_steps: How many more steps to do, in place of `epochs`.
            batch_size: Rows in a step, over all workers.
            profile: Whether to add `profile`, a dict of the seconds that each part took.
            reduce_results: If false, each dict becomes a list of them by worker.
            feature_cols: A table's columns for the model. By default all but the labels.
            label_cols: Its columns to predict.
            validation_data: Of any kind that `data` may be. It is evaluated after each epoch.
            callbacks: `Callback`s for the workers, and `TrainingCallback`s for the driver.

        Returns:
            A dict for each epoch: `epoch`, `batch_count`, `num_samples`, `train_loss`, `last_train_loss`, and with
            validation `val_loss` and `val_<metric in lower case>`.
        """
        lengths = {"epochs": epochs or 0} if max_steps is None else {"max_steps": max_steps}
        amounts = _Amounts.parse({"batch_size": batch_size, **lengths}, "fit")
        callbacks = self._begin(callbacks, "on_train_forward")
        if self._replicas.blueprint.recipe.optimizer_creator is None:
            raise ConfigError("fit needs an optimizer. Create the estimator with optimizer_creator (or optimizer).")
        columns = Columns.of(feature_cols, label_cols)
        with contextlib.ExitStack() as held:
            training = held.enter_context(feeding(data, columns, amounts.batch_size))
            if isinstance(training, TableFeed) and not training.columns.are_arguments:
                self._fitted_columns = training.columns
            validation = None
            if validation_data is not None:
                columns = self._columns(validation_data, columns)
                validation = held.enter_context(feeding(validation_data, columns, amounts.batch_size))
            folder = None if self._model_dir is None else Location.of(self._model_dir, self._storage_options)
            held.enter_context(callbacks.running(folder, storable_config(self.config) | lengths))
            history = self._replicas.fit(
                training, validation, callbacks, epochs=amounts.epochs, steps=amounts.max_steps, profile=profile
            )
        return [each.record if reduce_results else each.by_rank for each in history]

    def evaluate(
        self,
        data: Any,
        batch_size: int = 32,
        num_steps: int | None = None,
        profile: bool = False,
        reduce_results: bool = True,
        feature_cols: Names = None,
        label_cols: Names = None,
        callbacks: Any = None,
    ) -> Any:
        """`val_loss`, `num_samples`, `batch_count` and each metric by name.

        Args:
            data: As for `fit`.
            batch_size: Rows in a step, over all workers.
            num_steps: How many batches to take. By default, all.
            profile: Whether to add `profile`, a dict of the seconds that each part took.
            reduce_results: If false, each dict becomes a list of them by worker.
            feature_cols: A table's columns for the model. By default those of the last `fit`.
            label_cols: Its columns to predict, likewise.
            callbacks: `Callback`s for the workers.
        """
        amounts = _Amounts.parse({"batch_size": batch_size, "num_steps": num_steps}, "evaluate")
        callbacks = self._begin(callbacks, "on_val_forward")
        with feeding(data, self._columns(data, Columns.of(feature_cols, label_cols)), amounts.batch_size) as feed:
            action = methodcaller("evaluate", feed, callbacks.hooks, amounts.num_steps, profile)
            overall, by_rank = self._replicas.run(action, callbacks)[0]
        return overall if reduce_results else by_rank

    def predict(
        self, data: Any, batch_size: int = 32, feature_cols: Names = None, profile: bool = False, callbacks: Any = None
    ) -> Any:
        """`data`'s own kind of collection, in order, with a `prediction` column or key.

        Args:
            data: As for `fit`. Files and prepared data give a pandas frame, and a loader creator gives `XShards`.
            batch_size: Rows in a step, over all workers.
            feature_cols: A table's columns for the model. By default those of the last `fit`.
            profile: Whether to log the time that it took.
            callbacks: `Callback`s for the workers.
        """
        amounts = _Amounts.parse({"batch_size": batch_size}, "predict")
        callbacks = self._begin(callbacks)
        columns, began = self._columns(data, Columns.of(feature_cols, None)), time.perf_counter()
        run = partial(self._replicas.run, callbacks=callbacks)
        predictions = predict(run, data, columns, amounts.batch_size, callbacks.hooks)
        if profile:
            logger.info("Prediction took %.3f s", time.perf_counter() - began)
        return predictions

    def get_model(self) -> Any:
        """The model as it stands: on the CPU, in evaluation mode."""
        return self._replicas.model()

    def save(self, model_path: Path, *, storage_options: Mapping[str, Any] | None = None) -> Path:
        """Write the model, optimizer and scheduler to one safetensors file.

        Args:
            model_path: A path or URL, which is also returned.
            storage_options: For fsspec. By default, the estimator's.
        """
        self._replicas.save(model_path, storage_options or self._storage_options)
        return model_path

    def load(
        self, model_path: Path, *, allow_pickle: bool = False, storage_options: Mapping[str, Any] | None = None
    ) -> None:
        """Go on from what `save` or `ModelCheckpoint` wrote.

        Args:
            model_path: The file's path or URL.
            allow_pickle: Whether it may be a file of Orca's or a bare `state_dict`. Loading those runs their code.
            storage_options: For fsspec. By default, the estimator's.
        """
        self._replicas.load(model_path, storage_options or self._storage_options, allow_pickle=allow_pickle)

    save_checkpoint = save
    load_checkpoint = load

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

    def _begin(self, given: Any, forward: str | None = None) -> Callbacks:
        """A call's checked callbacks. If it computes a loss, `forward` names the hook that could replace that."""
        callbacks, blueprint = Callbacks(given, self._storage_options), self._replicas.blueprint
        if (
            forward
            and blueprint.recipe.loss_creator is None
            and not callbacks.hooks.replaces("on_iter_forward", forward)
        ):
            raise ConfigError(
                "There is no loss. Create the estimator with loss_creator (or loss), or pass a MainCallback whose "
                "on_iter_forward sets runner.loss."
            )
        self._replicas.check_running()
        logger.setLevel(blueprint.log_level)
        return callbacks

    def _columns(self, data: Any, given: Columns) -> Columns:
        """Columns that are not named are those that `fit` used."""
        fitted = Columns() if isinstance(data, Dataset) and not self._fitted_on(data) else self._fitted_columns
        return Columns(given.features or fitted.features, given.labels or fitted.labels)

    def _fitted_on(self, data: Dataset) -> bool:
        return {each.name for each in data.preprocessor.features} >= set(self._fitted_columns.features or ())


class Estimator:
    """Orca's other way to make a `PyTorchRayEstimator`."""

    @staticmethod
    def from_torch(
        *, model: Callable[..., Any], optimizer: Callable[..., Any] | None = None, loss: Any = None, **options: Any
    ) -> PyTorchRayEstimator:
        """Start a `PyTorchRayEstimator`.

        Args:
            model: Its `model_creator`.
            optimizer: Its `optimizer_creator`.
            loss: Its `loss_creator`.
            **options: Its other arguments.
        """
        return PyTorchRayEstimator(model_creator=model, optimizer_creator=optimizer, loss_creator=loss, **options)

    @staticmethod
    def latest_checkpoint(checkpoint_dir: Path, *, storage_options: Mapping[str, Any] | None = None) -> str:
        """The path of the file with which a `ModelCheckpoint` ended the last `fit`.

        Args:
            checkpoint_dir: The folder in which it saved.
            storage_options: For fsspec, to reach a URL.
        """
        return ModelCheckpoint.get_latest_checkpoint(checkpoint_dir, storage_options=storage_options)
