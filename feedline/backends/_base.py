"""A backend wires an engine, a cache, a trainer and a predictor together, and owns their start-up."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

from feedline._execution import PerWorker, local_cpus
from feedline._storage import Location
from feedline._support.extras import installed, require
from feedline._support.registry import Registry, check_keywords
from feedline.backends import _frameworks, _maps
from feedline.backends._cross_validation import cross_validate
from feedline.backends._pipeline import Pipeline
from feedline.backends._repeats import warn_of_files_seen
from feedline.backends._request import Request
from feedline.backends._results import announce
from feedline.backends._resuming import with_types_of
from feedline.backends._typed_frames import typed_frame
from feedline.cache import Cache
from feedline.engine import DataFrameEngine, Frame, get_engine
from feedline.errors import ConfigError
from feedline.loader import PreparedData
from feedline.models import TrainerSettings, check_section
from feedline.predict import Predictor
from feedline.preprocessing import Config, Feature, Preprocessor, frozen_config
from feedline.sources import Source, is_database
from feedline.split import TEST, TRAIN, VALIDATION

if TYPE_CHECKING:
    from feedline.train import ModelTrainer

BACKENDS: Registry[Backend] = Registry("backend", "feedline.backends")

Processor = DataFrameEngine | str | Mapping[str, Any] | None


@dataclass(frozen=True)
class Resources:
    cpus: float
    gpus: float


class Backend:
    """Runs everything in the calling process. A toolkit's own backend overrides what it does differently.

    Args:
        processor: The engine that does the data work: its name, a dict with `type` and its options (such as
            `parallelism`), or a `DataFrameEngine`. By default `"pandas"`.
        engine: Another name for `processor`.
        cache_dir: A folder or URL for prepared data. By default `$FEEDLINE_CACHE_DIR`, or `~/.cache/feedline/data`.
        cache_format: `"parquet"` (the default) or `"tfrecord"`.
        data_format: Another name for `cache_format`.
        storage_options: What fsspec needs for every URL, such as credentials.
    """

    default_processor: ClassVar[str] = "pandas"
    supports_lazy_load: ClassVar[bool] = True

    def __new__(cls, *_: Any, **arguments: Any) -> Self:
        if cls.__module__.startswith("feedline."):  # A toolkit's own may take more from its `**kwargs`.
            check_keywords(cls, arguments, cls.__name__)
        return super().__new__(cls)

    def __init__(
        self,
        processor: Processor = None,
        *,
        engine: Processor = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_format: str | None = None,
        data_format: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        file_format = _either("cache_format", cache_format, "data_format", data_format)
        self._cache = Cache(cache_dir, "parquet" if file_format is None else file_format, storage_options)
        self._storage_options = storage_options
        self._engine = self._make_engine(_either("processor", processor, "engine", engine))
        if storage_options is not None:
            self._engine.storage_options = storage_options

    def __repr__(self) -> str:
        return f"{type(self).__name__}({type(self.df_engine).__name__}, {self.cache!r})"

    def initialize(self) -> None:
        """Start what this backend needs. Calling it again does nothing, and the methods that need it call it."""
        self.df_engine.start()

    def shutdown(self) -> None:
        """Stop what `initialize` started, and nothing else."""
        self.df_engine.stop()

    def __enter__(self) -> Self:
        self.initialize()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def initialize_pytorch(self, *args: Any, **kwargs: Any) -> None:
        """Set up torch where training runs.

        Args:
            *args: In order: `gpus` (which of the machine's to use, -1 for none; by default all),
                `gpu_memory_limit` (in MiB; by default none) and `allow_parallel_threads` (by default true).
            **kwargs: The same, by name.
        """
        _frameworks.Setup.of(*args, **kwargs).torch()

    def initialize_tensorflow(self, *args: Any, **kwargs: Any) -> None:
        """Set up TensorFlow where training runs.

        Args:
            *args: As for `initialize_pytorch`.
            **kwargs: The same, by name.
        """
        _frameworks.Setup.of(*args, **kwargs).tensorflow()

    @property
    def df_engine(self) -> DataFrameEngine:
        return self._engine

    @property
    def cache(self) -> Cache:
        return self._cache

    @property
    def storage_options(self) -> Mapping[str, Any] | None:
        return self._storage_options

    @property
    def supports_multiprocessing(self) -> bool:
        """Whether a toolkit may start processes of its own for a feature's work."""
        return True

    @property
    def num_nodes(self) -> int:
        return 1

    @property
    def num_training_workers(self) -> int:
        return 1

    def is_coordinator(self) -> bool:
        """Always: a backend lives in the driver, and workers never hold one."""
        return True

    def get_available_resources(self) -> Resources:
        gpus = require("torch", "torch").cuda.device_count() if installed("torch") else 0
        return Resources(local_cpus(), gpus)

    def check_cache_shared(self) -> None:
        """Raise an error if some worker cannot see the cache's folder."""
        self._check_reachable([])

    def check_lazy_load_supported(self, feature: Any) -> None:
        """Refuse a feature, or its config, that has `in_memory: false` if this backend cannot load it lazily.

        Args:
            feature: A `Feature`, or its entry in a config.
        """
        if isinstance(feature, Feature):
            name, lazy = feature.name, feature.lazy
        else:
            entry = feature if isinstance(feature, Mapping) else feature.model_dump()
            name, lazy = str(entry.get("name")), not (entry.get("preprocessing") or {}).get("in_memory", True)
        if lazy and not self.supports_lazy_load:
            raise ConfigError(
                f"{type(self).__name__} cannot load the feature {name!r} lazily, at training time. "
                "Set its `preprocessing.in_memory` to true, or use LocalBackend."
            )

    def read(self, source: Any, **source_options: Any) -> Frame:
        """The source as a frame of the engine's own library, with numbers, dates and flags where inference finds them.

        The workers read it, and hold its partitions. Its index is each row's position.

        Args:
            source: Anything that `preprocess` takes.
            **source_options: As in the config's `source` section, such as `delimiter`, `query` or `version`.

        Example:
            >>> import feedline, pathlib
            >>> _ = pathlib.Path("sales.csv").write_text("zip;price;paid\\n01067;1,5;yes\\n80331;2,25;no\\n")
            >>> feedline.LocalBackend(cache_dir="cache").read("sales.csv").to_dict("list")
            {'zip': ['01067', '80331'], 'price': [1.5, 2.25], 'paid': [True, False]}
        """
        config = Config.load({"source": source_options})
        (opened,) = self._pipeline().open({None: source}, config).values()
        return typed_frame(opened, self.df_engine, self.cache)

    def preprocess(
        self,
        source: Any = None,
        config: Config | Mapping[str, Any] | str | os.PathLike[str] | None = None,
        random_seed: int = 42,
        *,
        training_set: Any = None,
        validation_set: Any = None,
        test_set: Any = None,
        preprocessor: Preprocessor | None = None,
        resume_from: str | os.PathLike[str] | Location | None = None,
    ) -> PreparedData:
        """Split `source`, fit the features on its training rows, and cache every row's tensors.

        Args:
            source: A file, folder, glob or URL, a list of them, or a table in memory. docs/sources.md has every kind.
            config: A dict, a YAML file's path or a `Config`. Types that it leaves out are inferred.
            random_seed: Decides the sample, the split and the balancing.
            training_set: In place of `source`, for data that is already split.
            validation_set: With `training_set`. By default the part is empty.
            test_set: Likewise.
            preprocessor: A fitted one, which encodes the rows so that nothing is inferred or fitted. `config` is then
                optional: the rows are read and split as the preprocessor's were, unless it says otherwise.
            resume_from: A run that is about to be resumed. Types are inferred as they were for it, even if another
                release began it.

        Example:
            >>> import feedline, pandas
            >>> table = pandas.DataFrame({"rooms": [1, 2, 3, 5] * 25, "price": [80.5, 120.0, 170.5, 260.0] * 25})
            >>> backend = feedline.LocalBackend(cache_dir="cache")
            >>> config = {"output_features": [{"name": "price"}]}
            >>> backend.preprocess(table, config).rows
            {'train': 70, 'validation': 10, 'test': 20}
            >>> backend.preprocess(table, config).from_cache
            True
        """
        given = parts_given(source, training_set, validation_set, test_set)
        if not isinstance(preprocessor, Preprocessor | None):
            raise ConfigError(
                f"`preprocessor` must be a fitted one, from prepared data or `Preprocessor.load`, not {preprocessor!r}."
            )
        if config is None and preprocessor is None:
            raise ConfigError("Give a `config`: a dict, a YAML file's path, or what `feedline.infer_config` returns.")
        if isinstance(random_seed, bool) or not hasattr(random_seed, "__index__"):
            raise ConfigError(f"`random_seed` must be a whole number, not {random_seed!r}.")
        config = Config.load({} if config is None else config, self._storage_options)
        TrainerSettings.parse(config.trainer, "config.trainer")
        check_section(config.model)
        if preprocessor:
            config = frozen_config(preprocessor, config)
        pipeline = self._pipeline()
        request = Request(pipeline.open(given, config), config, int(random_seed), preprocessor)
        if resume_from is not None:
            request = with_types_of(Location.of(resume_from, self._storage_options), request)
        return announce(pipeline.prepare(request))

    def append(self, data: PreparedData, source: Any, **source_options: Any) -> PreparedData:
        """`data`'s rows as they are, and then `source`'s, split by the same rule and encoded by the same preprocessor.

        Only the new rows are read and written. No old row changes its part, and `data` stays usable.

        Args:
            data: What `preprocess` or `append` returned.
            source: The new rows alone, in any form that `preprocess` takes.
            **source_options: Where `source` is read differently from `data`'s, such as its `query` or `version`.
                A database is by default asked `data`'s query.

        Example:
            >>> import feedline, pandas
            >>> table = pandas.DataFrame({"rooms": [1, 2, 3, 5] * 25, "price": [80.5, 120.0, 170.5, 260.0] * 25})
            >>> backend = feedline.LocalBackend(cache_dir="cache")
            >>> data = backend.preprocess(table[:80], {"output_features": [{"name": "price"}]})
            >>> backend.append(data, table[80:]).rows
            {'train': 70, 'validation': 10, 'test': 20}
        """
        if not isinstance(data, PreparedData):
            raise ConfigError(f"`data` must be what `preprocess` or `append` returned, not a {type(data).__name__}.")
        earlier = data.config.source
        options = earlier.for_other_sources().model_dump(exclude_unset=True)
        options |= {"query": earlier.query} if is_database(source) else {}
        given = Config.load(data.config.to_dict() | {"source": options | source_options})
        pipeline, config = self._pipeline(), frozen_config(data.preprocessor, given)
        (opened,) = pipeline.open({None: source}, config).values()
        warn_of_files_seen(data, opened)
        return announce(pipeline.prepare(Request.after(data, opened, config)))

    def create_trainer(self, **arguments: Any) -> ModelTrainer:
        """A trainer, whose `train` takes prepared data. What is left out comes from the config, or is the default.

        Args:
            **arguments: Any of these. docs/training.md says more.
                model: A model type's name (`"network"`, the default, `"gbm"` or `"best"`), a dict with its `type` and
                    options, a torch module, or `"package.module:create"`.
                model_creator: In place of `model`: a function of `config` that gives a torch module.
                start_from: A run's folder or URL, whose model this one begins as. Its preprocessor must be the data's.
                epochs, max_steps, time_limit: Training ends at the first of these; the last is in seconds. Without
                    the first two, it also ends when the validation score stops improving.
                early_stop: Epochs without a better validation score before stopping; 0 never stops.
                validation_metric: What early stopping watches, such as `"roc_auc"`. By default, the loss.
                batch_size: Rows in a step, over all workers. By default from 32 to 1,024, by the number of rows.
                learning_rate: By default, the model type's own.
                seed: Decides the first weights and the order of the rows. By default 0.
                metrics: More metrics than the built-in ones, as a list or a dict by name.
                callbacks: A list of `feedline.train.TrainingCallback`.
                checkpoint_every, keep_checkpoints: Steps between checkpoints, and how many stay (by default 3).
                max_retries: Restarts after losing workers. By default 3; -1 never gives up.
                device: `"cpu"` leaves the GPUs alone. By default `"auto"`.
                optimizer_creator, loss_creator, scheduler_creator, scheduler_step_freq, use_mixed_precision: For
                    torch models.
                config: A dict that each creator is handed.

        Example:
            >>> import feedline, pandas
            >>> table = pandas.DataFrame({"rooms": [1, 2, 3, 5] * 25, "price": [80.5, 120.0, 170.5, 260.0] * 25})
            >>> backend = feedline.LocalBackend(cache_dir="cache")
            >>> data = backend.preprocess(table, {"output_features": [{"name": "price"}]})
            >>> history = backend.create_trainer(epochs=2).train(data.train, data.validation, save_path="runs/price")
            >>> [record["epoch"] for record in history]
            [1, 2]
        """
        from feedline.train import ModelTrainer

        return ModelTrainer(None, storage_options=self._storage_options, **arguments)

    def cross_validate(
        self,
        source: Any,
        config: Config | Mapping[str, Any] | str | os.PathLike[str],
        folds: int = 5,
        random_seed: int = 42,
        **arguments: Any,
    ) -> dict[str, Any]:
        """For each fold, fit the preprocessor and a model on the other rows, and score that fold.

        The result has `folds`, a list with each one's `{output: {metric: value}}`; their `mean` and `std`, in that
        same shape; and `rows`, a list of each fold's parts' sizes. The folds are the same on every engine. They keep a
        hash split's keys whole and a stratified split's classes even, and under a datetime split each one learns only
        from earlier rows.

        Args:
            source: As for `preprocess`.
            config: As for `preprocess`. Its split's `probabilities` are not used.
            folds: How many there are.
            random_seed: Decides the folds.
            **arguments: Those of `create_trainer`, such as `model`. A `time_limit` is for each fold.

        Example:
            >>> import feedline, pandas
            >>> table = pandas.DataFrame({"rooms": [1, 2, 3, 5] * 25, "price": [80.5, 120.0, 170.5, 260.0] * 25})
            >>> backend = feedline.LocalBackend(cache_dir="cache")
            >>> result = backend.cross_validate(table, {"output_features": [{"name": "price"}]}, folds=2, model="gbm")
            >>> len(result["folds"]), result["mean"]["price"]["r2"] > 0.9
            (2, True)
        """
        if "start_from" in arguments:
            raise ConfigError("Cross-validation cannot take start_from: that run has learned from the folds' rows.")
        trainer, config = self.create_trainer(**arguments), Config.load(config, self._storage_options)
        return cross_validate(partial(self.preprocess, source, random_seed=random_seed), trainer, config, folds)

    def create_predictor(self, model: Any, preprocessor: Preprocessor, **options: Any) -> Predictor:
        """A predictor that spreads its work over the engine's workers.

        Args:
            model: What `trainer.get_model()` gave, or any torch module.
            preprocessor: The one that the model was trained with. Another is refused, if Feedline trained it.
            **options: `batch_size` (rows scored at once; by default up to 2,048), and for `batch_evaluation` a torch
                model's `loss` and more `metrics`, as for the trainer.

        Example:
            >>> import feedline, pandas
            >>> table = pandas.DataFrame({"rooms": [1, 2, 3, 5] * 25, "price": [80.5, 120.0, 170.5, 260.0] * 25})
            >>> backend = feedline.LocalBackend(cache_dir="cache")
            >>> data = backend.preprocess(table, {"output_features": [{"name": "price"}]})
            >>> trainer = backend.create_trainer(epochs=1)
            >>> history = trainer.train(data.train)
            >>> backend.create_predictor(trainer.get_model(), data.preprocessor).batch_predict(table).shape
            (100, 1)
        """
        check_keywords(Predictor, options, "create_predictor")
        self.initialize()
        self.check_cache_shared()
        return Predictor(
            model,
            preprocessor,
            engine=self.df_engine,
            cache=self.cache,
            storage_options=self._storage_options,
            **options,
        )

    def read_binary_files(self, column: Frame, map_fn: Callable[[Any], Any] | None = None) -> Frame:
        """The bytes at each path or URL, or `map_fn` of them, on `column`'s index. A missing path gives None.

        Args:
            column: The engine's series of paths or URLs.
            map_fn: Is called with each file's bytes, on the workers.
        """
        self.initialize()
        return self.df_engine.map_partitions(column, partial(_maps.read_files, map_fn, self._storage_options))

    def batch_transform(self, df: Frame, batch_size: int, transform_fn: Callable[[], Callable[[Any], Any]]) -> Frame:
        """Map pandas batches through an instance of `transform_fn`, which each worker makes once.

        Args:
            df: The engine's frame.
            batch_size: The most rows in a batch.
            transform_fn: A class, or any function without arguments, that gives the function to call on each batch.
        """
        if batch_size < 1:
            raise ConfigError(f"`batch_size` must be at least 1, not {batch_size}.")
        self.initialize()
        return self.df_engine.map_batches(df, partial(_maps.transform, PerWorker(transform_fn)), batch_size)

    def _pipeline(self) -> Pipeline:
        self.initialize()
        checks = self._check_reachable, self.check_lazy_load_supported
        return Pipeline(self.df_engine, self.cache, self._storage_options, *checks)

    def _make_engine(self, processor: Processor) -> DataFrameEngine:
        if isinstance(processor, DataFrameEngine):
            return processor
        if not isinstance(processor, str | Mapping | None):
            raise ConfigError(f"`processor` must be an engine, its name or a dict, not {processor!r}.")
        chosen = {"type": self.default_processor} | (
            {"type": processor} if isinstance(processor, str) else dict(processor or {})
        )
        if chosen["type"] == "dask" and not chosen.keys() & {"use_ray", "_use_ray", "address"}:
            chosen |= self._dask_scheduler()
        return get_engine(chosen)

    def _dask_scheduler(self) -> dict[str, Any]:
        """Where a Dask engine runs, if the user did not say."""
        return {"use_ray": False}

    def _check_reachable(self, sources: list[Source]) -> None:
        """Refuse a cache or a source that some worker cannot see."""


def parts_given(
    source: Any = None, training_set: Any = None, validation_set: Any = None, test_set: Any = None
) -> dict[int | None, Any]:
    """`source` under None, or else each set under its part."""
    parts = {None: source, TRAIN: training_set, VALIDATION: validation_set, TEST: test_set}
    given = {part: data for part, data in parts.items() if data is not None}
    if set(given) != {None} and (None in given or TRAIN not in given):
        raise ConfigError("Give either `source`, or `training_set` (and any of `validation_set` and `test_set`).")
    return given


def _either(name: str, value: Any, alias: str, aliased: Any) -> Any:
    if value is not None and aliased is not None:
        raise ConfigError(f"`{alias}` is another name for `{name}`: give one of them.")
    return aliased if value is None else value
