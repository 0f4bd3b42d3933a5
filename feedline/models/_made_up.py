"""Made-up input tensors, since a run keeps none of its rows."""

import datetime

import numpy as np

from feedline.preprocessing import FEATURES, Feature, Preprocessor


def sample_inputs(preprocessor: Preprocessor, rows: int, seed: int = 0) -> dict[str, np.ndarray]:
    """A batch that is spread over the range of each input. A tenth of its values are missing ones."""
    random, batch = np.random.default_rng(seed), {}
    for feature in preprocessor.inputs:
        missing = feature.encode_value(None, preprocessor.spellings[feature.column])
        tensor = np.asarray(_draw(feature, preprocessor, (rows, *feature.spec.shape), random), feature.spec.dtype)
        tensor[random.random(rows) < 0.1] = missing
        batch[feature.name] = tensor
    return batch


def _draw(
    feature: Feature, preprocessor: Preprocessor, shape: tuple[int, ...], random: np.random.Generator
) -> np.ndarray:
    metadata, rows = feature.metadata, shape[0]
    if isinstance(feature, FEATURES["date"]):
        first, last = metadata["first_year"] or 2000, metadata["last_year"] or 2000
        starts = [datetime.datetime(year, 1, 1) for year in random.integers(first, last + 1, rows)]
        moments = [start + datetime.timedelta(seconds=int(random.integers(365 * 86_400))) for start in starts]
        return np.array([feature.encode_value(each, preprocessor.spellings[feature.column]) for each in moments])
    if isinstance(feature, (FEATURES["binary"], FEATURES["bag"])):
        return random.random(shape) < min(0.5, 8 / shape[1] if shape[1:] else 1)
    if np.dtype(feature.spec.dtype).kind == "f":
        values = random.normal(metadata.get("encoded_mean") or 0.0, metadata.get("encoded_std") or 1.0, shape)
        codes = getattr(feature, "codes", [()])[0]
        return np.where(random.random(shape) < 0.5, random.choice(codes, shape), values) if len(codes) else values
    indexes = random.integers(metadata.get("vocab_size", 2), size=shape)
    if "pad_idx" in metadata:
        indexes[np.arange(shape[1]) > random.integers(shape[1], size=(rows, 1))] = metadata["pad_idx"]
    return indexes
