"""The page's section on the test rows."""

from collections.abc import Iterator, Mapping
from typing import Any

from feedline._support.markup import Html, figure, table, tag
from feedline._support.messages import percent
from feedline.cli._report import _charts
from feedline.cli._report._figures import Slices
from feedline.cli._report._headline import metric_name, metric_value, summary, verdicts
from feedline.cli._report._run import Run
from feedline.cli._report._words import counted, number, short
from feedline.preprocessing import Feature

_CLASSES_SHOWN = 20


def results(run: Run) -> Any:
    if not run.test:
        return tag("p", "This run had no test rows.")
    introduction = f"On {counted(run.record['rows']['test'], 'row')} that training never saw."
    if run.figures.baseline or run.headlines:
        introduction += " The baseline always predicts the training rows' mean, or their commonest class."
    if run.headlines:
        introduction += " \N{PLUS-MINUS SIGN} gives the 95% confidence interval."
    outputs = [feature for feature in run.preprocessor.outputs if feature.name in run.test]
    return [
        tag("p", introduction),
        ([_verdict(run, each), tag("div", _figures(run, each), class_="figures")] for each in outputs),
    ]


def _verdict(run: Run, output: Feature) -> Html | None:
    if output.name not in run.headlines:
        return None
    column = output.output_options.weight_column
    remarks = [*verdicts(output.name, run.details[output.name]), f"Rows are weighted by {column!r}." if column else ""]
    return tag("p", tag("b", summary(output.name, run.headlines[output.name])), " ", " ".join(remarks))


def _figures(run: Run, output: Feature) -> Iterator[Html | None]:
    details = run.details.get(output.name, {})
    metrics = _metrics(run, output.name, details)
    matrix: Any = details.get("confusion")
    confusion = matrix and figure(
        "Confusion matrix",
        _charts.confusion(**matrix),
        f"at a threshold of {short(details['threshold'])}" if "threshold" in details else None,
        wide=len(matrix["labels"]) > 8,
    )
    yield metrics
    if "per_class" in details:
        yield _classes(details["per_class"])
    yield confusion
    if details.get("precision_recall"):
        (_, false_alarms), (_, found) = (row[:2] for row in matrix["counts"][:2])
        positives = sum(matrix["counts"][1])
        chosen = (found / positives, found / (found + false_alarms)) if found else None
        chart = _charts.precision_recall(
            details["precision_recall"], positives / sum(sum(row) for row in matrix["counts"]), chosen
        )
        yield figure(
            "Precision-recall curve", chart, f"for {matrix['labels'][1]!r}" + "; the dot is the threshold" * bool(found)
        )
    if details.get("roc"):
        yield figure("ROC curve", _charts.roc(details["roc"]), f"for {matrix['labels'][1]!r}")
    if "calibration" in details:
        subject = f"for {matrix['labels'][1]!r}" if "threshold" in details else "of the likeliest class"
        yield figure("Calibration", _charts.calibration(**details["calibration"]), f"{subject}; best on the diagonal")
    if "residuals" in details:
        yield figure("Residuals", _charts.residuals(**details["residuals"]), "the end bars hold the tails")
    if slices := run.figures.slices.get(output.name):
        yield _slices(slices, of_classes=matrix is not None)


def _metrics(run: Run, output: str, details: Mapping[str, Any]) -> Html:
    columns = {"model": details.get("metrics") or run.test[output], "baseline": run.figures.baseline.get(output)}
    given = {title: metrics for title, metrics in columns.items() if metrics}
    leading = run.headlines.get(output, {}).get("metric")
    names = sorted(given["model"], key=lambda name: (name != leading, name == "loss"))
    rows = [(metric_name(name), *(metric_value(name, each.get(name)) for each in given.values())) for name in names]
    return figure(output, table(("metric", *given), rows, "numbers"))


def _classes(per_class: Mapping[str, Mapping[str, Any]]) -> Html:
    labels = sorted(per_class, key=lambda label: -per_class[label]["support"])[:_CLASSES_SHOWN]
    rows = [
        (
            tag("span", label, title=label),
            *(percent(per_class[label][key]) for key in ("precision", "recall", "f1")),
            f"{per_class[label]['support']:,}",
        )
        for label in labels
    ]
    remark = f"the {len(labels)} commonest of {len(per_class):,}" if len(labels) < len(per_class) else None
    return figure("Classes", table(("class", "precision", "recall", "F1", "rows"), rows, "numbers named"), remark)


def _slices(slices: Slices, *, of_classes: bool) -> Html:
    text, largest = percent if of_classes else number, max(each.error for each in slices.worst)
    rows = [
        (
            tag("span", tag("b", each.column), " ", each.values, title=f"{each.column}: {each.values}"),
            f"{each.rows:,}",
            text(each.error),
            _charts.bar(each.error / largest, "test" if each.beyond_noise else "mild"),
        )
        for each in slices.worst
    ]
    rows.append(
        (Html("all rows"), f"{slices.rows:,}", text(slices.error), _charts.bar(slices.error / largest, "train"))
    )
    header = ("slice", "rows", "wrong" if of_classes else "MAE", "")
    note = tag("p", "Each input's worst values. A grey bar could be chance.")
    return figure("Errors by slice", [table(header, rows, "numbers named sliced"), note])
