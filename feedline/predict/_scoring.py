"""What a worker does with a model and its share of the rows."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from feedline._execution import Shared
from feedline._support.extras import loaded
from feedline._support.options import check_whole
from feedline._table import cut, to_pandas
from feedline.cache import Tensors
from feedline.loader import Dataset
from feedline.metrics import Decoder, Detail, Scores
from feedline.models import Model
from feedline.predict._extras import Extra, extras_for
from feedline.predict._reasons import Reasons
from feedline.preprocessing import ROW, Encoder, Feature, RawColumns

_LOOSE_TABLES = 8


@dataclass(frozen=True)
class Scorer:
    model: Model
    decoder: Decoder
    metrics: Any
    batch_size: int
    detail: Detail = False
    extras: tuple[Extra, ...] = ()
    reasons: Reasons | None = None

    def asking(
        self,
        *,
        probabilities: bool = False,
        top_k: int | None = None,
        interval: float | None = None,
        explain: int | None = None,
    ) -> "Scorer":
        """The scorer that adds these columns."""
        extras = extras_for(self.decoder, self.model.preprocessor, probabilities, top_k, interval)
        if explain is None:
            return replace(self, extras=extras) if extras else self
        check_whole("explain", explain, least=1)
        reasons = replace(self._all_reasons, count=min(explain, len(self._all_reasons.columns)))
        return replace(self, extras=extras, reasons=reasons)

    @cached_property
    def _all_reasons(self) -> Reasons:
        return Reasons.of(self.model.preprocessor)

    @property
    def reserved_names(self) -> set[str]:
        """The columns that the predictions may have."""
        names = {f"{name}_{end}" for name in self.decoder.tasks for end in ("predictions", "probability")}
        reasons = map(self.reasons.names, self.decoder.tasks) if self.reasons else ()
        return names.union(*(extra.names for extra in self.extras), *reasons)

    def predictions(self, batch: Mapping[str, np.ndarray]) -> dict[str, pa.Array]:
        """The prediction columns for a batch of tensors."""
        outputs = self.model.score(self.model.inputs_of(batch))
        columns = self.decoder.predictions(outputs)
        for name in self.decoder.tasks:
            columns[f"{name}_predictions"] = self.model.preprocessor.as_labels(name, columns[f"{name}_predictions"])
        for extra in self.extras:
            output = self.decoder.raw(extra.output, self.decoder.outputs(outputs)[extra.output])
            columns |= zip(extra.names, extra.columns(output), strict=True)
        if self.reasons:
            columns |= self.reasons.find(
                self.model, self.decoder, self.model.inputs_of(batch), outputs, self.batch_size
            )
        return columns

    def predict(self, batches: Iterable[Tensors]) -> pa.Table:
        """The predictions for these batches, and each row's `__row__`."""
        tables = (pa.table({ROW: batch[ROW], **self.predictions(batch)}) for batch in batches)
        joined = []
        with one_thread():
            # Joined as they come, because each small table that is kept pins megabytes of torch's heap.
            while some := list(itertools.islice(tables, _LOOSE_TABLES)):
                joined.append(pa.concat_tables(some).combine_chunks())
                del some
        return pa.concat_tables(joined).combine_chunks()

    def evaluate(self, batches: Iterable[Tensors]) -> Scores:
        with one_thread():
            return self.model.evaluate(batches, self.metrics, detail=self.detail)

    def batches(self, encoder: Encoder, features: Sequence[Feature]) -> Iterator[Tensors]:
        stored = {feature.name: encoder.encode(feature) for feature in features}
        for start, stop in cut(0, len(encoder.row_ids), self.batch_size):
            loaded = {feature.name: feature.load(stored[feature.name][start:stop]) for feature in features}
            yield loaded | {ROW: encoder.row_ids[start:stop]}


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """The engine supplies the parallelism; and a sum split between threads could round differently on each engine."""
    with restoring_threads():
        if torch := loaded("torch"):
            torch.set_num_threads(1)
        yield


@contextlib.contextmanager
def restoring_threads() -> Iterator[None]:
    """Put torch's number of threads back afterwards, if the model has brought torch in."""
    with contextlib.ExitStack() as afterwards:
        if torch := loaded("torch"):
            afterwards.callback(torch.set_num_threads, torch.get_num_threads())
        yield


def as_frame(categories: Mapping[str, Any], first_row: int, nullable: frozenset[str], table: pa.Table) -> pd.DataFrame:
    """Labels that came as a pandas `Categorical` go back as the same one."""
    frame = to_pandas(table, first_row, nullable=nullable)
    for name, dtype in categories.items():
        frame[f"{name}_predictions"] = frame[f"{name}_predictions"].astype(pd.CategoricalDtype(**dtype))
    return frame


def predict_rows(shared: Shared[Scorer], kept: RawColumns, encoder: Encoder) -> pa.Table:
    scorer = shared.get()
    predicted = scorer.predict(scorer.batches(encoder, scorer.model.preprocessor.inputs)).drop_columns(ROW)
    # A copy, because the staged rows are mapped from files that will be gone.
    own = {name: pa.concat_arrays(column.chunks) for name, column in kept.read(encoder.rows).items()}
    return pa.table(own | dict(zip(predicted.column_names, predicted.columns, strict=True)))


def evaluate_rows(shared: Shared[Scorer], weights: Sequence[Feature], encoder: Encoder) -> Scores:
    scorer = shared.get()
    preprocessor = scorer.model.preprocessor
    return scorer.evaluate(scorer.batches(encoder, [*preprocessor.inputs, *preprocessor.outputs, *weights]))


def predict_share(shared: Shared[Scorer], dataset: Shared[Dataset], rank: int, shares: int) -> pa.Table:
    scorer = shared.get()
    return scorer.predict(dataset.get().scan(scorer.batch_size, rank, shares))


def evaluate_share(shared: Shared[Scorer], dataset: Shared[Dataset], rank: int, shares: int) -> Scores:
    scorer = shared.get()
    return scorer.evaluate(dataset.get().scan(scorer.batch_size, rank, shares))
