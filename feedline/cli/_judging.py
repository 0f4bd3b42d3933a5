"""The commands `evaluate`, `compare` and `explain`, and how results are printed."""

from collections.abc import Mapping
from typing import Annotated, Any

from typer import Argument, Option

from feedline._support.messages import percent
from feedline.cli._console import print_json, print_table, working
from feedline.cli._flags import Creator, Data, Json, Reading, Run, Running
from feedline.cli._report._headline import margin_text, metric_name, summary, verdicts, with_margin
from feedline.cli._report._words import counted, number, short

Metrics = Mapping[str, Mapping[str, Any]]

_CLASSES_SHOWN = 30
_INPUTS_SHOWN = 30
_BAR_WIDTH = 30


def evaluate(
    run: Run,
    data: Data,
    detail: Annotated[bool, Option("--detail", help="Add precision, recall and the like, and each class's.")] = False,
    model: Creator = None,
    as_json: Json = False,
    *,
    running: Running,
    reading: Reading,
) -> None:
    """Score a run on data that has the target column."""
    from feedline.predict import load, warn_of_training_files

    with working(), running.make_backend() as backend:
        predictor = load(run, model, backend=backend)
        if as_json:
            metrics = predictor.batch_evaluation(data, detail=detail, **reading.options())
        else:
            scores = predictor.scores(data, detail=True, **reading.options())
        warn_of_training_files(run, predictor, data, backend, **reading.options())
    if as_json:
        print_json(metrics)
        return
    details = scores.details()
    print_headlines(details)
    print_metrics(value=scores.result(detail=detail))
    for output, figures in details.items() if detail else ():
        _print_details(output, figures)


def compare(
    runs: Annotated[list[str], Argument(metavar="RUN RUN...", help="Two or more runs.", show_default=False)],
    data: Annotated[str, Option("--data", metavar="DATA", help="Rows that have the target.", show_default=False)],
    metric: Annotated[str | None, Option(metavar="NAME", help="By default, the first run's headline metric.")] = None,
    model: Annotated[
        list[str] | None, Option(metavar="MODULE:FUNCTION", help="The creator of each model of your own, in order.")
    ] = None,
    as_json: Json = False,
    *,
    running: Running,
    reading: Reading,
) -> None:
    """Score runs on the same rows, and say whether they differ by more than noise."""
    from feedline.predict import compare

    with working(), running.make_backend() as backend:
        compared = compare(runs, data, backend, metric=metric, creators=model or (), **reading.options())
    if as_json:
        print_json(compared)
        return
    for output, ranking in compared["outputs"].items():
        print(f"{output}, on the same {counted(compared['rows'], 'row')}, with 95% confidence intervals:")
        _print_ranking(ranking, [bool(each["trained_on_these_rows"]) for each in compared["runs"]])


def explain(
    run: Run,
    data: Data,
    rows: Annotated[int | None, Option(help="How many rows to sample. By default 2,048, or fewer if wide.")] = None,
    model: Creator = None,
    as_json: Json = False,
    *,
    running: Running,
    reading: Reading,
) -> None:
    """Show how much each input matters to a run's predictions. The data needs no target."""
    from feedline.predict import load

    with working(), running.make_backend() as backend:
        importances = load(run, model, backend=backend).explain(data, rows=rows, **reading.options())
    if as_json:
        print_json(importances)
        return
    print("Each input's share of how far the predictions move when it is shuffled.")
    for output, shares in importances.items():
        print(f"\nImportance for {output}:")
        ranked, largest = list(shares.items()), max(shares.values()) or 1.0
        lines = [(name, f"{percent(share):>6}", "#" * round(_BAR_WIDTH * share / largest)) for name, share in ranked]
        print_table(("input", " share", ""), lines[:_INPUTS_SHOWN])
        if more := ranked[_INPUTS_SHOWN:]:
            print(f"--json gives the other {len(more):,} too.")


def print_headlines(details: Metrics) -> None:
    for output, figures in details.items():
        print(summary(output, figures["headline"]), *verdicts(output, figures), sep="\n", end="\n\n")


def print_metrics(**columns: Metrics) -> None:
    first = next(iter(columns.values()))
    rows = [
        (output, metric, *(each.get(output, {}).get(metric) for each in columns.values()))
        for output, metrics in first.items()
        for metric in metrics
    ]
    print_table(("output", "metric", *columns), rows)


def _print_details(output: str, details: Mapping[str, Any]) -> None:
    if "threshold" in details:
        positive = details["confusion"]["labels"][1]
        print(f"\n{output} is predicted to be {positive!r} from a probability of {short(details['threshold'])}.")
    if per_class := details.get("per_class"):
        labels = sorted(per_class, key=lambda label: -per_class[label]["support"])
        print()
        rows = [(label, *per_class[label].values()) for label in labels[:_CLASSES_SHOWN]]
        print_table((output, *per_class[labels[0]]), rows)
        if more := labels[_CLASSES_SHOWN:]:
            print(f"--json gives the other {len(more):,} too.")


def _print_ranking(ranking: Mapping[str, Any], flattered: list[bool]) -> None:
    name, best = ranking["metric"], ranking["runs"][ranking["best"]]

    def gap(difference: float, margin: float | None) -> str:
        size = f"{number(100 * difference, 2)}%" if name.endswith("accuracy") else number(difference, 2)
        return f"{'+' * (difference > 0)}{size} {margin_text(name, margin)}".strip()

    rows = [
        (
            each["run"],
            with_margin(name, each["value"], each["margin"]),
            "best" if each is best else gap(each["difference"], each["difference_margin"]),
            "has trained on these rows" * seen,
        )
        for each, seen in zip(ranking["runs"], flattered, strict=True)
    ]
    print_table(("run", metric_name(name), "against the best", ""), rows)
    for each in ranking["runs"]:
        if each is not best:
            sentences = {
                True: f"{best['run']} is better than {each['run']}: the difference is beyond noise.",
                False: f"The difference between {best['run']} and {each['run']} is within noise.",
                None: f"The rows are too few to tell {best['run']} from {each['run']}.",
            }
            print(sentences[each["beyond_noise"]])
