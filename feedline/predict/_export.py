"""A run that predicts without torch, Ray or Dask."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from feedline._storage import Location
from feedline._support.messages import listed, warn
from feedline.errors import ConfigError, SourceNotFoundError, StorageError
from feedline.models import Model, pack, sample_inputs, unpack
from feedline.preprocessing import FEATURES, Preprocessor
from feedline.runs import (
    CHECKPOINTS,
    WEIGHTS,
    RunWriter,
    StoredRun,
    decode_state,
    encode_state,
    model_entry,
    model_keys,
    open_model,
    read_record,
)

TOLERANCE = 1e-4
_CHECKED_BATCHES = (1, 2, 61, 192)
"""Rows in each. One and two are where a graph that has fixed or lost the rows' axis goes wrong."""
_CHECKED_BYTES = 32 << 20
_WRITTEN_ANEW = ("format", "version", "feedline", "checksum", "files")


def export(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    model_creator: Callable[..., Any] | str | None = None,
    *,
    config: Mapping[Any, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Write a run that `feedline.load` opens with the extra `runtime`.

    Nothing is written unless it scores made-up rows as the original does, within 1e-4.

    Args:
        run: The folder or URL that training wrote.
        out: The folder or URL to write. An earlier export there is replaced, and a trained run never is.
        model_creator: As for `feedline.load`. The exported run does not need it.
        config: As for `feedline.load`.
        storage_options: For fsspec, to reach both.

    Returns:
        The `rows_checked`, the `largest_difference` between the two models' scores of them, and the model's `bytes`.

    Example:
        >>> import feedline, pandas as pd
        >>> frame = pd.DataFrame({"x": [row / 100 for row in range(300)]}).eval("big = x > 1.5")
        >>> backend = feedline.LocalBackend(cache_dir="cache")
        >>> data = backend.preprocess(frame, {"output_features": [{"name": "big"}]})
        >>> history = backend.create_trainer(model="gbm").train(data.train, save_path="runs/big")
        >>> feedline.export("runs/big", "shipped")["largest_difference"] < 1e-4
        True
        >>> feedline.load("shipped").predict_record({"x": 2.9})["big_predictions"]
        True
    """
    saved, folder = StoredRun.read(Location.of(run, storage_options)), Location.of(out, storage_options)
    _assert_no_trained_run(folder)
    _assert_features_portable(saved.preprocessor)
    original = open_model(saved, model_creator, config)
    exported = original.export()
    if not _is_built_in(type(exported)):
        message = f"The model type {exported.type!r} is not Feedline's, so the exported run needs its code too."
        warn(message)
    weights = encode_state(exported.save())
    reopened = unpack(pack(exported) | {"state": decode_state(weights, folder / WEIGHTS)}, saved.preprocessor)
    check = _compare(original, reopened)
    record = {key: value for key, value in saved.record.items() if key not in _WRITTEN_ANEW}
    source = saved.record.get("exported", {}).get("from") or model_entry(saved.record) | {"metadata": {}}
    record |= model_keys(exported, exported.metadata) | {"exported": {"from": source, **check}}
    files = {WEIGHTS: weights} | saved.preprocessor.portable_files()
    with RunWriter(folder, resuming=False) as writer:
        writer.finish(saved.preprocessor, files, record)
    return check | {"bytes": sum(map(len, files.values()))}


def _assert_no_trained_run(folder: Location) -> None:
    try:
        trained = (folder / CHECKPOINTS).exists() or "exported" not in read_record(folder)
    except SourceNotFoundError:
        return
    if trained:
        raise StorageError(f"{folder} holds a trained run, which an export would replace. Choose another folder.")


def _is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("feedline.")


def _assert_features_portable(preprocessor: Preprocessor) -> None:
    for feature in preprocessor.features:
        if _is_built_in(type(feature)):
            continue
        subject = f"{feature.name!r} has the feature type {feature.type!r}"
        if not FEATURES.is_advertised(feature.type):
            raise ConfigError(
                f"Cannot export the run: {subject}, which is code of your own, and a run stores no code. Put it in a "
                "package with an entry point in the group feedline.features, and install that where the run is opened."
            )
        warn(f"{subject}, so the exported run needs its package too.")


def _compare(original: Model, exported: Model) -> dict[str, Any]:
    rows, largest = 0, 0.0
    for size, batch in _batches(original.preprocessor):
        expected = original.score(batch)
        try:
            found = exported.score(batch)
        except Exception as error:  # ONNX Runtime's have no base of their own.
            raise ConfigError(
                f"Cannot export the run: its exported model fails on {size} rows. In a module's forward, take the "
                f"number of rows from `tensor.shape[0]`, since `len(tensor)` fixes it. {error}"
            ) from error
        differences = {
            feature.name: _difference(expected[feature.name], found[feature.name], feature.metadata.get("encoded_std"))
            for feature in original.preprocessor.outputs
        }
        rows, largest = rows + size, max(largest, *differences.values())
        if wrong := [name for name, difference in differences.items() if difference > TOLERANCE]:
            raise ConfigError(
                f"Cannot export the run: on {size} rows, the exported model's scores for {listed(wrong)} differ from "
                f"the original's by {largest:.2g}, and the limit is {TOLERANCE}."
            )
    return {"rows_checked": rows, "largest_difference": largest}


def _batches(preprocessor: Preprocessor) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
    most = max(3, _CHECKED_BYTES // sum(feature.spec.nbytes for feature in preprocessor.inputs))
    for seed, size in enumerate(_CHECKED_BATCHES, 1):
        yield min(size, most), sample_inputs(preprocessor, min(size, most), seed)


def _difference(expected: np.ndarray, found: np.ndarray, deviation: float | None) -> float:
    """In the output's standard deviations, or relative to a score that is larger: a float has only so many digits."""
    if expected.shape != found.shape:
        return np.inf
    unlike = ~((expected == found) | (np.isnan(expected) & np.isnan(found)))
    relative = np.abs(expected[unlike] - found[unlike]) / np.maximum(np.abs(expected[unlike]), deviation or 1.0)
    return float(np.nan_to_num(relative, nan=np.inf).max(initial=0.0))
