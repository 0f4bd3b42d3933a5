"""The tables of a blend's members and of a cross-validation, for the terminal and the page."""

from collections.abc import Iterator, Mapping
from typing import Any

from feedline._support.messages import percent
from feedline.cli._report._headline import metric_name, metric_value
from feedline.cli._report._words import counted, duration

Table = tuple[tuple[str, ...], list[tuple[str, ...]]]
"""A header and its rows."""


def blend_summary(blend: Mapping[str, Any]) -> str:
    return (
        f"The members learned from {counted(blend['rows'], 'row')}. "
        f"Their scores are of {counted(blend['scored_rows'], 'row')}, each predicted by a fit that had not learned it."
    )


def member_tables(blend: Mapping[str, Any]) -> Iterator[tuple[str, Table]]:
    """By output."""
    for output, blended in blend["validation"].items():
        rows = [
            (
                each["name"],
                str(each["folds"]),
                duration(each["seconds"]),
                *_values(each["validation"][output]),
                percent(each["weights"][output]),
            )
            for each in blend["members"]
        ]
        rows.append(("blend", "", "", *_values(blended), ""))
        yield output, (("member", "folds", "time", *map(metric_name, blended), "weight"), rows)


def fold_tables(result: Mapping[str, Any]) -> Iterator[tuple[str, Table]]:
    """By output."""
    for output, mean in result["mean"].items():
        rows = [
            (str(number), f"{sizes['test']:,}", *_values(fold[output]))
            for number, (fold, sizes) in enumerate(zip(result["folds"], result["rows"], strict=True), 1)
        ]
        rows += [("mean", "", *_values(mean)), ("deviation", "", *_values(result["std"][output]))]
        yield output, (("fold", "rows", *map(metric_name, mean)), rows)


def _values(metrics: Mapping[str, float | None]) -> list[str]:
    return [metric_value(name, value) for name, value in metrics.items()]
