"""Predictions and metrics for a table of any size, or for one record."""

from __future__ import annotations

import contextlib
import copy
import itertools
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from feedline import models
from feedline._execution import Handle, Shared
from feedline._storage import Location
from feedline._support.extras import require
from feedline._support.messages import listed
from feedline._table import cut, to_pandas
from feedline.cache import Cache, Layout
from feedline.engine import DataFrameEngine, Frame, PandasEngine
from feedline.errors import ConfigError, DataError
from feedline.loader import Dataset, share_sizes
from feedline.predict import _scoring
from feedline.predict._output import Output
from feedline.predict._shift import warn_of_shifts
from feedline.preprocessing import Feature, Parser, Preprocessor, RawColumns, Staged, stage, submit_encoders
from feedline.sources import FileSource
from feedline.train._run import implied_losses, read_run

_BATCH_BYTES = 8 << 20
_LARGEST_BATCH = 2048
_TASK_BYTES = 64 << 20


@dataclass(frozen=True)
class _Work:
    tasks: list[Handle]
    rows: list[int]
    nullable: frozenset[str] = frozenset()


class Predictor:
    """Comes from `backend.create_predictor`, or from `feedline.load`.

    `loss` and `metrics` are as for the trainer. Batches start at fixed rows, so every engine gives the same numbers.
    """

    def __init__(
        self,
        model: Any,
        preprocessor: Preprocessor,
        *,
        batch_size: int | None = None,
        loss: Any = None,
        metrics: Any = None,
        engine: DataFrameEngine | None = None,
        cache: Cache | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(model, require("torch", "torch").nn.Module):
            raise ConfigError(f"`model` must be a torch module, such as `trainer.get_model()`, not {model!r}.")
        if not isinstance(preprocessor, Preprocessor):
            raise ConfigError(f"Give a preprocessor, such as `data.preprocessor`, not a {type(preprocessor).__name__}.")
        if batch_size is not None and batch_size < 1:
            raise ConfigError(f"`batch_size` must be at least 1, not {batch_size}.")
        self.model = model
        self.preprocessor = preprocessor
        self._row_bytes = sum(spec.nbytes for spec in Layout.of(preprocessor.features).delivered.values())
        batch_size = batch_size or max(1, min(_LARGEST_BATCH, _BATCH_BYTES // self._row_bytes))
        self._scorer = _scoring.Scorer(
            model,
            preprocessor,
            models.Objective(preprocessor.outputs, implied_losses(model) if loss is None else loss),
            metrics,
            batch_size,
        )
        self._own_engine = engine is None
        self._engine = engine or PandasEngine()
        self._cache = cache
        self._storage_options = storage_options

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def shutdown(self) -> None:
        if self._own_engine:
            self._engine.stop()

    def predict_record(self, record: Mapping[Any, Any]) -> dict[str, Any]:
        """One row's predictions, as plain values. It runs in this process, and needs no engine."""
        encoded = self.preprocessor.encode_record(record, self.preprocessor.inputs)
        with _evaluating(self.model):
            outputs = self._scorer.forward({name: np.array(value)[None] for name, value in encoded.items()})
        return {name: column[0].as_py() for name, column in self._scorer.predictions(outputs).items()}

    def batch_predict(
        self,
        source: Any,
        keep: Sequence[str] | str = (),
        output: str | os.PathLike[str] | None = None,
        **source_options: Any,
    ) -> Frame | None:
        """A prediction for each row, in input order, after the source's `keep` columns.

        Returns the engine's frame, or with `output` writes that file or folder instead and returns None.
        """
        keep = [keep] if isinstance(keep, str) else list(dict.fromkeys(map(str, keep or ())))
        taken = [f"{each.name}_{end}" for each in self.preprocessor.outputs for end in ("predictions", "probability")]
        if clashes := [name for name in keep if name in taken]:
            raise ConfigError(f"Cannot keep {listed(clashes)}: the predictions have a column of that name.")
        target = None if output is None else Output.at(output, self._storage_options)
        engine = self._engine
        if target is not None:
            target.check_reachable(engine)
        with self._shared_scorer() as scorer, self._scratch() as scratch:
            if isinstance(source, Dataset):
                if keep:
                    raise ConfigError("Prepared data has no raw columns to keep. Join its `__row__` to the source.")
                work = self._shares(source, partial(_scoring.predict_share, scorer))
            else:
                staged, parser = self._stage(
                    source, source_options, self.preprocessor.inputs, scratch, raw=keep, output=target
                )
                kept = RawColumns.survey(staged.blocks, parser, keep_text=target is not None and target.is_text)
                use = partial(_scoring.predict_rows, scorer, kept)
                work = self._ranges(staged, self.preprocessor.inputs, use, kept.nullable)
            tables = engine.keep(work.tasks) if target is None or not target.is_folder else work.tasks
            if target is not None:
                target.write(engine, tables, work.rows)
                return None
            engine.run([engine.submit(len, table) for table in tables], stage="Predicting", rows=work.rows)
            starts = itertools.accumulate(work.rows, initial=0)
            frames = [
                engine.submit(partial(to_pandas, first_row=start, nullable=work.nullable), table)
                for table, start in zip(tables, starts, strict=False)
            ]
            return engine.from_partitions(frames)

    def batch_evaluation(self, data: Any, **source_options: Any) -> dict[str, dict[str, float | None]]:
        """`{output: {metric: value}}` over prepared data, or over the rows of a source that have their labels."""
        engine, features = self._engine, self.preprocessor.features
        with self._shared_scorer() as scorer, self._scratch() as scratch:
            if isinstance(data, Dataset):
                work = self._shares(data, partial(_scoring.evaluate_share, scorer))
            else:
                labels = frozenset(feature.name for feature in self.preprocessor.outputs)
                staged, _ = self._stage(data, source_options, features, scratch, required=labels)
                if not sum(staged.blocks.sizes):
                    raise DataError(f"No row of {staged.names[0]} has {listed(sorted(labels))}, so none can be scored.")
                work = self._ranges(staged, features, partial(_scoring.evaluate_rows, scorer))
            return models.Scores.merge(engine.run(work.tasks, stage="Evaluating", rows=work.rows)).result()

    @contextlib.contextmanager
    def _shared_scorer(self) -> Iterator[Shared[_scoring.Scorer]]:
        torch = require("torch", "torch")
        threads, scorer = torch.get_num_threads(), self._scorer
        with _evaluating(self.model):
            if not self._engine.in_process and any(weight.is_cuda for weight in self.model.parameters()):
                scorer = replace(scorer, model=copy.deepcopy(self.model).cpu())
            try:
                yield self._engine.share(scorer)
            finally:
                torch.set_num_threads(threads)  # threads that set and restored it may have overlapped

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[Location]:
        if self._cache is not None:
            with self._cache.scratch() as folder:
                yield folder
        else:
            with tempfile.TemporaryDirectory(prefix="feedline-") as path:
                yield Location.of(path)

    def _stage(
        self,
        source: Any,
        options: Mapping[str, Any],
        features: Sequence[Feature],
        scratch: Location,
        output: Output | None = None,
        **settings: Any,
    ) -> tuple[Staged, Parser]:
        opened = self.preprocessor.open_source(source, self._engine, options, self._storage_options)
        if output and isinstance(opened, FileSource):
            output.refuse_to_replace(file.location for file in opened.files)
        parser = self.preprocessor.parser(opened, self._engine, features, **settings)
        staged = stage([(opened, parser)], self._engine, scratch)
        if not len(staged.blocks.rows):
            raise DataError(f"{opened.name} has no rows.")
        warn_of_shifts(staged, self.preprocessor, self._engine)
        return staged, parser

    def _ranges(
        self,
        staged: Staged,
        features: Sequence[Feature],
        use: Callable[..., Any],
        nullable: frozenset[str] = frozenset(),
    ) -> _Work:
        rows, batch_size = len(staged.blocks.rows), self._scorer.batch_size
        wanted = min(_TASK_BYTES // self._row_bytes, -(-rows // (2 * self._engine.parallelism)))
        ranges = cut(0, rows, -(-max(wanted, 1) // batch_size) * batch_size)
        return _Work(submit_encoders(staged, features, ranges, use), [stop - start for start, stop in ranges], nullable)

    def _shares(self, dataset: Dataset, task: Callable[..., Any]) -> _Work:
        if dataset.preprocessor.digest != self.preprocessor.digest:
            raise ConfigError("This data was prepared with other statistics than the model's. Pass its source instead.")
        if not len(dataset):
            raise DataError(f"The {dataset.name} set has no rows.")
        engine, batch_size = self._engine, self._scorer.batch_size
        steps = dataset.steps(batch_size)
        shares = min(steps, max(engine.parallelism, len(dataset) * self._row_bytes // (4 * _TASK_BYTES)))
        edges = np.minimum(np.cumsum([0, *share_sizes(steps, shares)]) * batch_size, len(dataset))
        shared = engine.share(dataset)
        return _Work(
            [engine.submit(partial(task, shared, rank, shares)) for rank in range(shares)], np.diff(edges).tolist()
        )


@contextlib.contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    """The model in evaluation mode, and afterwards each of its parts as it was."""
    training = [module for module in model.modules() if module.training]
    if training:
        model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True


def load(
    run: str | os.PathLike[str],
    model_creator: Callable[..., Any] | None = None,
    *,
    config: Mapping[Any, Any] | None = None,
    backend: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Predictor:
    """The predictor of a saved run, in this process or on `backend`. A run stores no code, so a network of the
    user's own needs its `model_creator`, and in `config` whatever that takes which is not plain data."""
    if backend is not None and not hasattr(backend, "create_predictor"):
        raise ConfigError(f"`backend` must be a backend, such as feedline.create_backend('dask'), not {backend!r}.")
    folder = Location.of(run, storage_options or getattr(backend, "_storage_options", None))
    saved = read_run(folder, model_creator, config)
    if backend is not None:
        return backend.create_predictor(saved.model, saved.preprocessor)
    return Predictor(saved.model, saved.preprocessor, storage_options=storage_options)
