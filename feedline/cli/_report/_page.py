"""The page: one file with no script, which asks the network for nothing."""

import importlib.resources
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from feedline._support.markup import Html, figure, table, tag
from feedline._support.messages import listed, percent
from feedline.cli._report import _charts, _columns
from feedline.cli._report._findings import LEAK, LEFT_OUT, NO_BETTER, ONE_SIDED, Finding, findings, is_left_out
from feedline.cli._report._folds import Table, blend_summary, fold_tables, member_tables
from feedline.cli._report._headline import margin_text, metric_name, metric_value
from feedline.cli._report._importance import importance
from feedline.cli._report._results import results
from feedline.cli._report._run import Run
from feedline.cli._report._words import counted, duration
from feedline.runs import model_entry

_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)
_OPEN_FINDINGS = 5
_MOST_TILES = 2
_SECOND_METRICS = {"average_precision": "f1", "balanced_accuracy": "macro_f1", "accuracy": "macro_f1", "rmse": "r2"}


def render(run: Run) -> str:
    found = findings(run)
    sections = {
        "Warnings": _warnings(run, found),
        "Test results": results(run),
        **({"Cross-validation": _cross_validation(folds)} if (folds := run.figures.cross_validation) else {}),
        "Learning": _members(run.blend) if run.blend else _learning(run),
        "Importance": importance(run),
        "Columns": _column_section(run, found),
        "Data": _data(run),
        "Time": _time(run),
    }
    ids = {name: name.lower().replace(" ", "-") for name in sections}
    title = "Predicting " + ", ".join(feature.name for feature in run.preprocessor.outputs)
    source = run.figures.reading.name.rstrip("/").rpartition("/")[2] + ": " if run.figures.reading else ""
    size = f"{counted(sum(run.rows.values()), 'row')}, {counted(len(run.preprocessor.inputs), 'input')}"
    body = [
        tag("header", tag("p", "Feedline report", class_="eyebrow"), tag("h1", title), tag("p", source, size)),
        tag("div", _tiles(run, found), class_="tiles"),
        tag("nav", (tag("a", name, href=f"#{ids[name]}") for name in sections)),
        tag("main", (tag("section", tag("h2", name), content, id=ids[name]) for name, content in sections.items())),
        tag("footer", tag("p", f"Trained with Feedline {run.record['feedline']}.")),
    ]
    style = importlib.resources.files(__package__).joinpath("style.css").read_text("utf-8")
    head = tag("head", _HEAD, tag("title", title), tag("style", Html(style)))
    return "<!doctype html>\n" + tag("html", head, tag("body", body), lang="en") + "\n"


def _leading_metric(metrics: Mapping[str, Any], headline: str | None) -> str:
    return next((name for name in (headline or "", "roc_auc", *metrics) if name in metrics and name != "loss"), "loss")


def _tile_metrics(run: Run, output: str) -> list[str]:
    """The headline first. Where a class is rare, accuracy would mislead even in second place."""
    leading = [run.headlines[output]["metric"]] if output in run.headlines else []
    leading += [
        _SECOND_METRICS[name] for name in leading if _SECOND_METRICS.get(name) in run.details[output]["metrics"]
    ]
    return list(dict.fromkeys([*leading, *(name for name in run.test[output] if name != "loss")]))


def _tiles(run: Run, found: Sequence[Finding]) -> Iterator[Html]:
    def tile(label: str, value: Any, remark: str) -> Html:
        return tag("div", tag("p", label), tag("strong", value), tag("p", remark), class_="card")

    several = len(run.test) > 1
    shown = [(output, name) for output in run.test for name in _tile_metrics(run, output)[: 1 if several else None]]
    for output, name in shown[:_MOST_TILES]:
        metrics = run.details.get(output, {}).get("metrics") or run.test[output]
        value: Any = metric_value(name, metrics[name])
        naive = run.figures.baseline.get(output, {}).get(name)
        if (headline := run.headlines.get(output)) and headline["metric"] == name:
            value, naive = [value, tag("small", " ", margin_text(name, headline["margin"]))], headline["baseline"]
        rows = counted(run.record["rows"]["test"], "row")
        remark = f"on {rows}" if naive is None else f"baseline {metric_value(name, naive)}"
        yield tile(f"Test {metric_name(name)}" + f" of {output}" * several, value, remark)
    clear = "nothing stands out" if run.figures.reading else "only some checks were run"
    yield tile("Warnings", f"{len(found):,}", found[0].kind.lower() if found else clear)
    extent = counted(len(run.blend["members"]), "member") if run.blend else counted(len(run.history), "epoch")
    yield tile("Training", duration(sum(each["seconds"] for each in run.history)), extent)


def _warnings(run: Run, found: Sequence[Finding]) -> Any:
    ids, groups = _columns.anchors(run), []
    for kind, members in itertools.groupby(found, lambda finding: finding.kind):
        items = [
            tag("li", each.text if each.feature is None else tag("a", each.text, href=f"#{ids[each.feature]}"))
            for each in members
        ]
        first, rest = items[:_OPEN_FINDINGS], items[_OPEN_FINDINGS:]
        more = tag("details", tag("summary", f"{len(rest):,} more"), tag("ul", rest)) if rest else None
        level = "serious" if kind in (LEAK, NO_BETTER, ONE_SIDED) else "mild" if kind == LEFT_OUT else "notable"
        groups.append(tag("div", tag("h3", kind), tag("div", tag("ul", first), more), class_=f"finding {level}"))
    if not run.figures.reading:
        return [groups, tag("p", "Leaks, drift and unknown categories are checked only by ", _command(), ".")]
    return groups or tag(
        "p",
        "None: no leak, drift, id, constant column or unknown category was found. "
        "The check for leaks sees one column at a time, in bins, and not the words of a text.",
    )


def _command() -> Html:
    return tag("code", "feedline train")


def _cross_validation(result: Mapping[str, Any]) -> Any:
    remark = "Each fold was scored by a preprocessor and a model of its own. The run's model is none of those."
    return [tag("p", remark), _tables(fold_tables(result))]


def _members(blend: Mapping[str, Any]) -> Any:
    return [tag("p", blend_summary(blend)), _tables(member_tables(blend))]


def _tables(by_output: Iterator[tuple[str, Table]]) -> Html:
    return tag("div", (figure(name, table(*each, "numbers"), wide=True) for name, each in by_output), class_="figures")


def _learning(run: Run) -> Any:
    history, best, settings = run.history, run.record["best_epoch"], run.record["settings"]
    strategy = run.record["strategy"]
    losses = {
        part: [(each["epoch"], each[f"{part}_loss"]) for each in history]
        for part in ("train", "validation")
        if f"{part}_loss" in history[0]
    }
    figures = [figure("Loss", _charts.curves(losses, "loss", best), _charts.legend(list(losses)))]
    for output, metrics in history[0].get("validation", {}).items():
        name = _leading_metric(metrics, run.headlines.get(output, {}).get("metric"))
        points = [(each["epoch"], each["validation"][output][name]) for each in history]
        if known := [point for point in points if point[1] is not None]:
            chart = _charts.curves({"validation": known}, metric_name(name), best, shares=name.endswith("accuracy"))
            figures.append(figure(f"Validation {metric_name(name)}", chart, output))
    workers = counted(run.record["workers"], "worker") + (f" under {strategy}" if strategy else "")
    model = model_entry(run.record)
    batches = f" in batches of {settings['batch_size']:,} rows" if settings["batch_size"] else ""
    summary = (
        f"A model of the type {model['type']}: {counted(len(history), 'epoch')}{batches}, with seed "
        f"{settings['seed']}, {f'on {workers}' if strategy or run.record['workers'] > 1 else 'in one process'}. "
        f"The weights are those of epoch {best}, at the dashed line."
    )
    return [tag("p", summary), tag("div", figures, class_="figures")]


def _column_section(run: Run, found: Sequence[Finding]) -> Any:
    if not run.figures.reading:
        remark = tag("p", "This run holds only the training rows' statistics. ", _command(), " surveys every part.")
        return [remark, _columns.cards(run, found)]
    remark = tag(
        "p",
        "Charts show each part's shares of the values that are present, and their end bars hold the tails. "
        "The most important inputs come first. What one explains alone is a share of the target's variance in "
        "held-out rows, without the model.",
    )
    return [remark, _charts.legend(list(run.rows)), _columns.cards(run, found)]


def _data(run: Run) -> Any:
    reading, total = run.figures.reading, sum(run.rows.values())
    rows = [(part, f"{count:,}", percent(count / total)) for part, count in run.rows.items()]
    rows += [(f"dropped: {why}", f"{count:,}", "") for why, count in reading.dropped.items()] if reading else []
    split = ", ".join(f"{key} {value}".removeprefix("type ") for key, value in reading.split.items()) if reading else ""
    digest = tag("p", "Digest ", tag("code", run.figures.digest)) if run.figures.digest else None
    sizes = figure("Rows", [table(("part", "rows", "share"), rows, "numbers"), digest], split and f"split: {split}")

    options = reading.options if reading else run.preprocessor.source_options.model_dump(exclude_unset=True)
    facts: list[tuple[str, Any]] = [("source", reading.name), ("columns", f"{reading.columns:,}")] if reading else []
    facts += [(name.replace("_", " "), tag("code", repr(value))) for name, value in options.items() if name != "names"]
    spellings = run.preprocessor.spellings
    for label, names in (
        ("decimal comma", [name for name, each in spellings.items() if each.decimal == ","]),
        ("day before month", [name for name, each in spellings.items() if each.date_order == "dmy"]),
        ("month before day", [name for name, each in spellings.items() if each.date_order == "mdy"]),
    ):
        facts += [(label, listed(names, 5))] if names else []
    notes = tag("ul", (tag("li", note) for note in reading.notes if not is_left_out(note))) if reading else None
    how = figure("How it was read", [table((), facts, "facts"), notes]) if facts else None
    return tag("div", how, sizes, class_="figures")


def _time(run: Run) -> Any:
    training = sum(each["seconds"] for each in run.history)
    waiting = sum(each["data_seconds"] for each in run.history)
    seconds = run.figures.seconds or {"Training": training}
    rows = [
        (name, _charts.bar(each / max(seconds.values()), "train"), duration(each)) for name, each in seconds.items()
    ]
    remark = [
        "Training went through ",
        tag("b", f"{sum(each['rows'] for each in run.history) / training:,.0f}"),
        " rows a second, validation included, and spent ",
        tag("b", percent(waiting / training)),
        " of its time waiting for data.",
        " The prepared data was already in the cache." if run.figures.from_cache else None,
    ]
    return [tag("p", remark), tag("div", table((), rows, "stages"), class_="card")]
