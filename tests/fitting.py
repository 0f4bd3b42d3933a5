"""One feature at a time, without the pipeline around it."""

import json
from dataclasses import replace

import pyarrow as pa

from feedline._stats._summaries import merged
from feedline.preprocessing.features._base import FEATURES
from feedline.sources import Spelling


def fitted(kind, values, name="x", **options):
    """A feature fitted on `values`, seen as two blocks, with its metadata as a saved run would give it back."""
    cls = FEATURES[kind]
    feature = cls(name, name, kind, cls.Options.parse(options, "preprocessing"))
    parsed = feature.parse(_array(values), Spelling())
    blocks = [pa.chunked_array([part]) for part in (parsed[: len(parsed) // 2], parsed[len(parsed) // 2 :])]
    metadata = passes = feature.fit()
    summary = None
    while not isinstance(metadata, dict):
        try:
            summarise = passes.send(summary)
            summary = merged([summarise(block) for block in blocks]).trim()
        except StopIteration as stop:
            metadata = stop.value
    return replace(feature, metadata=json.loads(json.dumps(metadata, allow_nan=False)))


def tensors(feature, values):
    stored = feature.encode(feature.parse(_array(values), Spelling()))
    assert (stored.dtype.name, stored.shape[1:]) == (feature.stored_spec.dtype, feature.stored_spec.shape)
    loaded = feature.load(stored)
    assert (loaded.dtype.name, loaded.shape[1:]) == (feature.spec.dtype, feature.spec.shape)
    return loaded


def _array(values):
    return values if isinstance(values, pa.Array) else pa.array(values)
