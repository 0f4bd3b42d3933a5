"""What a worker does with a model and its share of the rows."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from feedline import models
from feedline._execution import Shared
from feedline._support.extras import require
from feedline._table import cut
from feedline.cache import Tensors
from feedline.loader import Dataset
from feedline.preprocessing import ROW, Encoder, Feature, Preprocessor, RawColumns

_LOOSE_TABLES = 8


@dataclass(frozen=True)
class Scorer:
    model: Any
    preprocessor: Preprocessor
    objective: "models.Objective"
    metrics: Any
    batch_size: int

    def forward(self, batch: Mapping[str, np.ndarray]) -> Any:
        torch = require("torch", "torch")
        inputs = {feature.name: torch.from_numpy(batch[feature.name]) for feature in self.preprocessor.inputs}
        weight = next(self.model.parameters(), None)
        if weight is not None and weight.device.type != "cpu":
            inputs = {name: tensor.to(weight.device) for name, tensor in inputs.items()}
        with torch.inference_mode():
            return self.model(inputs)

    def predictions(self, outputs: Any) -> dict[str, pa.Array]:
        """The prediction columns for what the model returned."""
        columns = self.objective.predictions(outputs)
        for feature in self.preprocessor.outputs:
            name = f"{feature.name}_predictions"
            columns[name] = self.preprocessor.as_labels(feature.name, columns[name])
        return columns

    def predict(self, batches: Iterable[Tensors]) -> pa.Table:
        """The predictions for these batches, and each row's `__row__`."""
        tables = (pa.table({ROW: batch[ROW], **self.predictions(self.forward(batch))}) for batch in batches)
        joined = []
        with _one_thread():
            # Joined as they come, because each small table that is kept pins megabytes of torch's heap.
            while some := list(itertools.islice(tables, _LOOSE_TABLES)):
                joined.append(pa.concat_tables(some).combine_chunks())
                del some
        return pa.concat_tables(joined).combine_chunks()

    def evaluate(self, batches: Iterable[Tensors]) -> "models.Scores":
        scores = models.Scores(self.objective, self.metrics)
        with _one_thread():
            for batch in batches:
                scores.add(self.forward(batch), batch)
        return scores

    def batches(self, encoder: Encoder, features: Sequence[Feature]) -> Iterator[Tensors]:
        stored = {feature.name: encoder.encode(feature) for feature in features}
        for start, stop in cut(0, len(encoder.row_ids), self.batch_size):
            loaded = {feature.name: feature.load(stored[feature.name][start:stop]) for feature in features}
            yield loaded | {ROW: encoder.row_ids[start:stop]}


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """The engine supplies the parallelism; and a sum split between threads could round differently on each engine."""
    torch = require("torch", "torch")
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def predict_rows(shared: Shared[Scorer], kept: RawColumns, encoder: Encoder) -> pa.Table:
    scorer = shared.get()
    predicted = scorer.predict(scorer.batches(encoder, scorer.preprocessor.inputs)).drop_columns(ROW)
    # A copy, because the staged rows are mapped from files that will be gone.
    own = {name: pa.concat_arrays(column.chunks) for name, column in kept.read(encoder.rows).items()}
    return pa.table(own | dict(zip(predicted.column_names, predicted.columns, strict=True)))


def evaluate_rows(shared: Shared[Scorer], encoder: Encoder) -> "models.Scores":
    scorer = shared.get()
    return scorer.evaluate(scorer.batches(encoder, scorer.preprocessor.features))


def predict_share(shared: Shared[Scorer], dataset: Shared[Dataset], rank: int, shares: int) -> pa.Table:
    scorer = shared.get()
    return scorer.predict(dataset.get().scan(scorer.batch_size, rank, shares))


def evaluate_share(shared: Shared[Scorer], dataset: Shared[Dataset], rank: int, shares: int) -> "models.Scores":
    scorer = shared.get()
    return scorer.evaluate(dataset.get().scan(scorer.batch_size, rank, shares))
