"""Predictions and metrics for a table of any size, or for one record."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from feedline._execution import Handle, Shared
from feedline._storage import Location
from feedline._support.messages import listed, warn
from feedline._support.options import check_whole
from feedline._table import cut
from feedline.cache import Cache, Layout, temporary_folder
from feedline.engine import DataFrameEngine, Frame, PandasEngine
from feedline.errors import ConfigError, DataError
from feedline.loader import Dataset, share_sizes
from feedline.metrics import Scores
from feedline.models import Model, as_model
from feedline.predict import _scoring
from feedline.predict._display import Origin
from feedline.predict._importance import Sampling, importances
from feedline.predict._output import Output
from feedline.predict._records import encode_records, stack_rows
from feedline.predict._shift import warn_of_shifts
from feedline.preprocessing import (
    Feature,
    Parser,
    Preprocessor,
    RawColumns,
    Staged,
    has_column,
    stage,
    submit_encoders,
    without_steps,
)
from feedline.runs import StoredRun, open_model
from feedline.sources import FileSource

_BATCH_BYTES = 8 << 20
_LARGEST_BATCH = 2048
_TASK_BYTES = 64 << 20


@dataclass(frozen=True)
class _Work:
    tasks: list[Handle]
    rows: list[int]
    nullable: frozenset[str] = frozenset()


class Predictor:
    """Predictions and metrics of one model. It comes from `backend.create_predictor` or `feedline.load`.

    Threads may share it, and so may forked processes. Batches start at fixed rows, so every engine gives the same
    numbers.

    Args:
        model: What `trainer.get_model()` gave: a torch module, or a `feedline.Model`. Also an attribute.
        preprocessor: What turns rows into the model's tensors. Also an attribute.
        batch_size: Rows that are scored at a time. By default up to 2,048.
        loss: The loss that the model was trained with, if it was the user's own.
        metrics: The user's own, if any.
        engine: Runs the tasks. By default this process's threads.
        cache: Where rows are spilled. By default a temporary folder.
        storage_options: What fsspec needs for URLs, such as credentials.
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
        if not isinstance(preprocessor, Preprocessor):
            raise ConfigError(f"Give a preprocessor, such as `data.preprocessor`, not a {type(preprocessor).__name__}.")
        if batch_size is not None and batch_size < 1:
            raise ConfigError(f"`batch_size` must be at least 1, not {batch_size}.")
        scored = as_model(model, preprocessor, loss)
        self.model = model.unwrap() if isinstance(model, Model) else model
        self.preprocessor = preprocessor
        self._row_bytes = sum(spec.nbytes for spec in Layout.of(preprocessor.features).delivered.values())
        batch_size = batch_size or max(1, min(_LARGEST_BATCH, _BATCH_BYTES // self._row_bytes))
        self._scorer = _scoring.Scorer(scored, scored.decoder(), metrics, batch_size)
        for name, task in self._scorer.decoder.tasks.items():
            if task.feature.output_options.threshold == "best_f1" and task.threshold is None:
                message = f"This model comes without the threshold that training chose for {name!r}, so it is 0.5."
                warn(f"{message} Use trainer.get_model() or feedline.load.")
        self._own_engine = engine is None
        self._engine = engine or PandasEngine()
        self._cache = cache
        self._storage_options = storage_options
        self._origin = Origin(scored.type)

    def __repr__(self) -> str:
        return self._origin.text(self.preprocessor)

    def _repr_html_(self) -> str:
        return self._origin.html(self.preprocessor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def shutdown(self) -> None:
        """End this predictor's own threads. A backend's workers are left running."""
        if self._own_engine:
            self._engine.stop()

    def predict_record(
        self,
        record: Mapping[Any, Any],
        *,
        probabilities: bool = False,
        top_k: int | None = None,
        interval: float | None = None,
        explain: int | None = None,
    ) -> dict[str, Any]:
        """One row's predictions, as plain values. It runs in this process, and needs no engine.

        Args:
            record: A value for each input column. None is a missing value, and other keys are ignored.
            probabilities: Whether to add `<output>_probabilities_<label>` for each class.
            top_k: How many of the likeliest classes to add, as `<output>_top_<n>` and `<output>_top_<n>_probability`.
            interval: For a number, the share of true values that `<output>_lower` to `<output>_upper` is to hold.
            explain: How many inputs to name, as `<output>_reason_<n>`, with each one's `<output>_reason_<n>_effect`.
        """
        return self.predict_records(
            [record], probabilities=probabilities, top_k=top_k, interval=interval, explain=explain
        )[0]

    def predict_records(
        self,
        records: Iterable[Mapping[Any, Any]],
        *,
        probabilities: bool = False,
        top_k: int | None = None,
        interval: float | None = None,
        explain: int | None = None,
    ) -> list[dict[str, Any]]:
        """`predict_record` for each of `records`, in order, but scored in batches. It touches no file.

        Args:
            records: A dict for each row. The error for one that cannot be read gives its position.
            probabilities: Whether to add `<output>_probabilities_<label>` for each class.
            top_k: How many of the likeliest classes to add, as `<output>_top_<n>` and `<output>_top_<n>_probability`.
            interval: For a number, the share of true values that `<output>_lower` to `<output>_upper` is to hold.
            explain: How many inputs to name, as `<output>_reason_<n>`, with each one's `<output>_reason_<n>_effect`.
        """
        rows = encode_records(self.preprocessor, records)
        return self.predict_encoded(rows, probabilities=probabilities, top_k=top_k, interval=interval, explain=explain)

    def predict_encoded(
        self,
        rows: Iterable[Mapping[str, Any]],
        *,
        probabilities: bool = False,
        top_k: int | None = None,
        interval: float | None = None,
        explain: int | None = None,
    ) -> list[dict[str, Any]]:
        """`predict_records` for a caller that reads each record itself, so that a bad one need not fail the rest.

        Args:
            rows: What `preprocessor.transform_record` gives for each.
            probabilities: As for `predict_records`.
            top_k: As for `predict_records`.
            interval: As for `predict_records`.
            explain: As for `predict_records`.
        """
        scorer = self._scorer.asking(probabilities=probabilities, top_k=top_k, interval=interval, explain=explain)
        predicted: list[dict[str, Any]] = []
        for batch in stack_rows(self.preprocessor, rows, scorer.batch_size):
            columns = {name: column.to_pylist() for name, column in scorer.predictions(batch).items()}
            predicted += (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        return predicted

    def batch_predict(
        self,
        source: Any,
        keep: Sequence[str] | str = (),
        output: str | os.PathLike[str] | None = None,
        *,
        probabilities: bool = False,
        top_k: int | None = None,
        interval: float | None = None,
        explain: int | None = None,
        **source_options: Any,
    ) -> Frame | None:
        """A prediction for each row, in input order: the engine's frame, or None if it is written to `output`.

        Args:
            source: Anything that `preprocess` takes, or a part of prepared data.
            keep: The source's columns to copy along, before the predictions.
            output: A file in the format that its name gives, or a folder for Parquet parts.
            probabilities: Whether to add `<output>_probabilities_<label>` for each class.
            top_k: How many of the likeliest classes to add, as `<output>_top_<n>` and `<output>_top_<n>_probability`.
            interval: For a number, the share of true values that `<output>_lower` to `<output>_upper` is to hold.
            explain: How many inputs to name, as `<output>_reason_<n>`, with each one's `<output>_reason_<n>_effect`.
            **source_options: Those of a config's `source` section, where this source differs from the training data.
        """
        keep = [keep] if isinstance(keep, str) else list(dict.fromkeys(map(str, keep or ())))
        asked = self._scorer.asking(probabilities=probabilities, top_k=top_k, interval=interval, explain=explain)
        if clashes := [name for name in keep if name in asked.reserved_names]:
            raise ConfigError(f"Cannot keep {listed(clashes)}: the predictions have a column of that name.")
        target = None if output is None else Output.at(output, self._storage_options)
        engine = self._engine
        if target is not None:
            target.check_reachable(engine)
        with self._shared(asked) as scorer, self._scratch() as scratch:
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
                engine.submit(
                    partial(_scoring.as_frame, self.preprocessor.label_categories, start, work.nullable), table
                )
                for table, start in zip(tables, starts, strict=False)
            ]
            return engine.from_partitions(frames)

    def batch_evaluation(self, data: Any, *, detail: bool = False, **source_options: Any) -> dict[str, dict[str, Any]]:
        """`{output: {metric: value}}`.

        Args:
            data: A part of prepared data, or a source, of which the rows that have their labels count.
            detail: Whether to add each output's `headline`; a binary one's `precision`, `recall`, `f1`,
                `average_precision`, `brier` and `threshold`; and a category's `macro_f1`, `balanced_accuracy`,
                `top_3_accuracy` and `per_class`.
            **source_options: As for `batch_predict`.
        """
        scores = self.scores(data, detail=detail, **source_options)
        if not detail:
            return scores.result()
        return {
            output: each["metrics"] | {key: each[key] for key in ("threshold", "per_class", "headline") if key in each}
            for output, each in scores.details().items()
        }

    def scores(self, data: Any, *, detail: bool = False, **source_options: Any) -> Scores:
        """What `batch_evaluation` is read from. Its `details()` has the curves and the confusion matrix too.

        Args:
            data: As for `batch_evaluation`.
            detail: As for `batch_evaluation`.
            **source_options: As for `batch_predict`.
        """
        scores = Scores.merge(self._evaluate(replace(self._scorer, detail=detail), data, source_options))
        for concern in scores.concerns():
            warn(concern)
        return scores

    def explain(self, data: Any, *, rows: int | None = None, **source_options: Any) -> dict[str, dict[str, float]]:
        """`{output: {input: importance}}`, largest first. An output's importances add up to one.

        An input counts by how far the predictions move when its values are shuffled between the rows.

        Args:
            data: A source, or a part of prepared data. It needs no labels.
            rows: How many of its rows to sample. By default 2,048, and fewer of a wide table.
            **source_options: As for `batch_predict`.
        """
        if rows is not None:
            check_whole("rows", rows, least=2)
        engine, inputs = self._engine, self.preprocessor.inputs
        with self._shared(self._scorer) as scorer, self._scratch() as scratch:
            if isinstance(data, Dataset):
                self._assert_usable(data)
                sampling, dataset = Sampling.of(len(data), rows, len(inputs), self._row_bytes), engine.share(data)
                parts = [engine.submit(partial(sampling.from_dataset, dataset, start)) for start, _ in sampling.ranges]
            else:
                staged, _ = self._stage(data, source_options, inputs, scratch)
                sampling = Sampling.of(len(staged.blocks.rows), rows, len(inputs), self._row_bytes)
                parts = submit_encoders(staged, inputs, sampling.ranges, partial(sampling.from_encoder, scorer))
            if sampling.ranges[-1][1] < 2:
                raise DataError("Importances need at least two rows. For one row's reasons, predict with `explain`.")
            [sample] = engine.keep([engine.reduce(parts, sampling.pick)])
            columns = list(dict.fromkeys(feature.column for feature in inputs))
            return importances(scorer, columns, sample, sampling.rows, engine)

    def _evaluate(
        self, asked: _scoring.Scorer, data: Any, options: Mapping[str, Any], weighted: bool = True
    ) -> list[Any]:
        """What the scorer's `evaluate` gives for each share of the rows."""
        inputs, outputs = self.preprocessor.inputs, self.preprocessor.outputs
        with self._shared(asked) as scorer, self._scratch() as scratch:
            if isinstance(data, Dataset):
                work = self._shares(data, partial(_scoring.evaluate_share, scorer))
            else:
                weights = self._weights_in(data, options) if weighted else ()
                features, needed = inputs + outputs + weights, outputs + weights
                required = frozenset(feature.name for feature in needed)
                staged, _ = self._stage(data, options, features, scratch, filtered=True, required=required)
                if not sum(staged.blocks.sizes):
                    columns = listed(sorted({feature.column for feature in needed}))
                    raise DataError(f"No row of {staged.names[0]} has {columns}, so none can be scored.")
                work = self._ranges(staged, features, partial(_scoring.evaluate_rows, scorer, weights))
            return self._engine.run(work.tasks, stage="Evaluating", rows=work.rows)

    def _weights_in(self, data: Any, options: Mapping[str, Any]) -> tuple[Feature, ...]:
        if not self.preprocessor.weights:
            return ()
        opened = self.preprocessor.open_source(data, self._engine, options, self._storage_options)
        opened.look_for(self._engine, [each.column for each in self.preprocessor.weights])
        present = tuple(each for each in self.preprocessor.weights if has_column(opened, each.column))
        if absent := {each.column for each in self.preprocessor.weights} - {each.column for each in present}:
            message = f"{opened.name} lacks the weights {listed(sorted(absent))}, so every row counts the same."
            warn(message)
        return present

    @contextlib.contextmanager
    def _shared(self, scorer: _scoring.Scorer) -> Iterator[Shared[_scoring.Scorer]]:
        with _scoring.restoring_threads():  # Tasks that set and restored them may have overlapped.
            yield self._engine.share(scorer)

    def _scratch(self) -> contextlib.AbstractContextManager[Location]:
        return self._cache.scratch(or_temporary=self._engine.in_process) if self._cache else temporary_folder()

    def _stage(
        self,
        source: Any,
        options: Mapping[str, Any],
        features: Sequence[Feature],
        scratch: Location,
        output: Output | None = None,
        filtered: bool = False,
        **settings: Any,
    ) -> tuple[Staged, Parser]:
        opened = self.preprocessor.open_source(source, self._engine, options, self._storage_options, filtered=filtered)
        if output and isinstance(read := without_steps(opened), FileSource):
            output.refuse_to_replace(file.location for file in read.files)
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

    def _assert_usable(self, dataset: Dataset) -> None:
        if dataset.preprocessor.digest != self.preprocessor.digest:
            raise ConfigError("This data was prepared with other statistics than the model's. Pass its source instead.")
        if not len(dataset):
            raise DataError(f"The {dataset.name} set has no rows.")

    def _shares(self, dataset: Dataset, task: Callable[..., Any]) -> _Work:
        self._assert_usable(dataset)
        engine, batch_size = self._engine, self._scorer.batch_size
        steps = dataset.steps(batch_size)
        shares = min(steps, max(engine.parallelism, len(dataset) * self._row_bytes // (4 * _TASK_BYTES)))
        edges = np.minimum(np.cumsum([0, *share_sizes(steps, shares)]) * batch_size, len(dataset))
        shared = engine.share(dataset)
        return _Work(
            [engine.submit(partial(task, shared, rank, shares)) for rank in range(shares)], np.diff(edges).tolist()
        )


def load(
    run: str | os.PathLike[str],
    model_creator: Callable[..., Any] | str | None = None,
    *,
    config: Mapping[Any, Any] | None = None,
    backend: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Predictor:
    """The predictor of a saved run. Opening a run executes none of its content.

    Args:
        run: The folder or URL that training wrote.
        model_creator: For a torch model of your own, since a run stores no code: the function that made it, or its
            name as `package.module:create`. It gets the plain values of the `config` that it was trained with.
        config: More for `model_creator`: whatever the run left out for being a secret, or for not being plain data.
        backend: Spreads prediction over its workers. By default it runs on this process's threads.
        storage_options: For fsspec, to reach the run and later sources. By default, the backend's.

    Example:
        >>> import feedline, pandas as pd
        >>> frame = pd.DataFrame({"x": [row / 100 for row in range(300)]}).eval("big = x > 1.5")
        >>> backend = feedline.LocalBackend(cache_dir="cache")
        >>> data = backend.preprocess(frame, {"output_features": [{"name": "big"}]})
        >>> history = backend.create_trainer(epochs=5).train(data.train, save_path="runs/big")
        >>> feedline.load("runs/big").predict_record({"x": 2.9})["big_predictions"]
        True
    """
    if backend is not None and not hasattr(backend, "create_predictor"):
        raise ConfigError(f"`backend` must be a backend, such as feedline.create_backend('dask'), not {backend!r}.")
    saved = StoredRun.read(Location.of(run, storage_options or getattr(backend, "storage_options", None)))
    model = open_model(saved, model_creator, config)
    create = partial(Predictor, storage_options=storage_options) if backend is None else backend.create_predictor
    predictor = create(model, saved.preprocessor)
    predictor._origin = Origin.of(saved)
    return predictor
