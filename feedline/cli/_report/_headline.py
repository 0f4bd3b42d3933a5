"""What is said first of a model, in the terminal and on the page."""

from collections.abc import Mapping
from typing import Any

from feedline._support.messages import percent
from feedline.cli._report._words import counted, number, short

_NAMES = {
    "roc_auc": "ROC AUC",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R\N{SUPERSCRIPT TWO}",
    "f1": "F1",
    "macro_f1": "macro F1",
    "brier": "Brier score",
    "top_3_accuracy": "top-3 accuracy",
}
_UP_TO_ONE = ("roc_auc", "average_precision", "precision", "recall", "f1", "macro_f1", "jaccard")


def metric_name(name: str) -> str:
    return _NAMES.get(name, name.replace("_", " "))


def metric_value(name: str, value: float | None) -> str:
    if value is not None and name.endswith("accuracy"):
        return percent(value)
    if value is not None and abs(value) < 1e4 and (name == "r2" or name in _UP_TO_ONE):
        return f"{round(value, 4) + 0:.4f}"
    return number(value)


def margin_text(name: str, margin: float | None) -> str:
    """Nothing where it is unknown, or where no row varies."""
    if not margin:
        return ""
    return "\N{PLUS-MINUS SIGN} " + (f"{number(100 * margin, 2)}%" if name.endswith("accuracy") else number(margin, 2))


def with_margin(name: str, value: float | None, margin: float | None) -> str:
    return f"{metric_value(name, value)} {margin_text(name, margin)}".strip()


def summary(output: str, headline: Mapping[str, Any]) -> str:
    """The metric, its 95% margin and the baseline."""
    name, rows = headline["metric"], counted(headline["rows"], "row")
    if headline["value"] is None:
        return f"{output}: the {rows} give no {metric_name(name)}, since they hold one class only."
    value, naive = with_margin(name, headline["value"], headline["margin"]), metric_value(name, headline["baseline"])
    return f"{output}: {metric_name(name)} {value} on {rows}, where the baseline gets {naive}."


def against_baseline(output: str, headline: Mapping[str, Any]) -> str | None:
    """None if the model is clearly better."""
    if headline["beats_baseline"]:
        return None
    if headline["beats_baseline"] is None:
        return f"The rows are too few to tell whether the model of {output!r} is any better than the baseline."
    name = headline["metric"]
    ours, naive = (metric_value(name, headline[key]) for key in ("value", "baseline"))
    return (
        f"The model of {output!r} is no better than the baseline: its {metric_name(name)} of {ours} does not beat "
        f"{naive} by more than chance would."
    )


def never_predicted(output: str, details: Mapping[str, Any]) -> str | None:
    """For a binary output: what to do if no row is given one of the classes, though some have it."""
    if "threshold" not in details:
        return None
    labels, counts = details["confusion"]["labels"], details["confusion"]["counts"]
    for index, label in enumerate(labels[:2]):
        if any(counts[index]) and not any(row[index] for row in counts):
            return (
                f"At its threshold of {short(details['threshold'])} the model never predicts {label!r} for {output!r}. "
                "Train with another threshold, such as --threshold best_f1, or with class_weights in the config."
            )
    return None


def verdicts(output: str, details: Mapping[str, Any]) -> list[str]:
    """What a reader of the headline must also know."""
    return [each for each in (against_baseline(output, details["headline"]), never_predicted(output, details)) if each]
