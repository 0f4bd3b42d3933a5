"""Cross-validation: the whole pipeline, once for each fold."""

from __future__ import annotations

import logging
import statistics
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from feedline.errors import ConfigError
from feedline.loader import PreparedData
from feedline.preprocessing import Config
from feedline.split import MOST_FOLDS

if TYPE_CHECKING:
    from feedline.train import ModelTrainer

logger = logging.getLogger("feedline")

Metrics = dict[str, dict[str, float | None]]


def with_fold(config: Config, **options: int) -> Config:
    """The config whose split is one fold of its own."""
    split = {"type": "fold", "of": config.preprocessing.split, **options}
    return config.model_copy(update={"preprocessing": config.preprocessing.model_copy(update={"split": split})})


def cross_validate(
    preprocess: Callable[[Config], PreparedData], trainer: ModelTrainer, config: Config, folds: int
) -> dict[str, Any]:
    if isinstance(folds, bool) or not hasattr(folds, "__index__") or not 2 <= folds <= MOST_FOLDS:
        raise ConfigError(f"`folds` must be a whole number from 2 to {MOST_FOLDS}, not {folds!r}.")
    results, rows = [], []
    for index in range(folds):
        logger.info("Fold %d of %d", index + 1, folds)
        data = preprocess(with_fold(config, folds=int(folds), index=index))
        trainer.train(data.train, data.validation, data.test)
        results.append(trainer.test_metrics or {})
        rows.append(data.rows)
    mean, std = _over_folds(results, statistics.fmean, 1), _over_folds(results, statistics.stdev, 2)
    return {"folds": results, "mean": mean, "std": std, "rows": rows}


def _over_folds(results: list[Metrics], statistic: Callable[[list[float]], float], fewest: int) -> Metrics:
    """Of the folds in which a metric is defined."""

    def of(output: str, metric: str) -> float | None:
        values = [value for each in results if (value := each[output].get(metric)) is not None]
        return statistic(values) if len(values) >= fewest else None

    return {output: {metric: of(output, metric) for metric in metrics} for output, metrics in results[0].items()}
