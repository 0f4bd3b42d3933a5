"""A card for each column."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from feedline._support.markup import Html, table, tag
from feedline._support.messages import percent
from feedline.cli._report import _charts
from feedline.cli._report._figures import Column
from feedline.cli._report._findings import Finding
from feedline.cli._report._run import Run
from feedline.cli._report._words import counted, short
from feedline.preprocessing import Feature

_OPEN_CARDS = 60


def anchors(run: Run) -> dict[str, str]:
    """Each feature's id in the page. A user's names are not fit for that."""
    return {feature.name: f"column-{index}" for index, feature in enumerate(run.preprocessor.features)}


def cards(run: Run, findings: Sequence[Finding]) -> list[Html]:
    """The targets, then the inputs that matter most to them."""
    flags = defaultdict(list)
    for finding in findings:
        flags[finding.feature].append(finding.kind)
    ids, columns = anchors(run), defaultdict(Column, run.figures.columns)

    def worth(feature: Feature) -> float:
        return max((_importances(run, feature) or columns[feature.name].explains).values(), default=0)

    inputs = sorted(run.preprocessor.inputs, key=worth, reverse=True)
    targets = len(run.preprocessor.outputs)
    drawn = [
        _card(run, each, columns[each.name], flags[each.name], ids[each.name], target=index < targets)
        for index, each in enumerate((*run.preprocessor.outputs, *inputs))
    ]
    first, rest = (tag("div", each, class_="cards") for each in (drawn[:_OPEN_CARDS], drawn[_OPEN_CARDS:]))
    more = len(drawn) - _OPEN_CARDS
    return [first, tag("details", tag("summary", counted(more, "more column")), rest)] if more > 0 else [first]


def _card(run: Run, feature: Feature, column: Column, flags: Sequence[str], anchor: str, *, target: bool) -> Html:
    pills = [
        tag("span", "target", class_="pill target") if target else None,
        tag("span", feature.type, class_="pill"),
    ]
    shares = [("missing", *(percent(run.missing_share(feature.name, part)) for part in run.rows))]
    if any(column.unknown.values()):
        shares.append(("unknown", *(percent(column.unknown.get(part, 0) / rows) for part, rows in run.rows.items())))
    return tag(
        "article",
        tag("header", tag("h3", feature.name, title=feature.name), pills),
        tag("p", "; ".join(filter(None, _described(feature, column)))),
        _charts.distribution(column.distribution) if column.distribution else None,
        tag(
            "footer",
            table(("", *run.rows), shares, "shares"),
            None if target else _worth(run, feature, column),
            (tag("span", kind, class_="pill flag") for kind in dict.fromkeys(flags)),
        ),
        id=anchor,
        class_="card",
    )


def _importances(run: Run, feature: Feature) -> dict[str, float]:
    return {output: shares[feature.column] for output, shares in run.figures.importances.items()}


def _worth(run: Run, feature: Feature, column: Column) -> Iterator[Html]:
    several = len(run.preprocessor.outputs) > 1
    for output, share in _importances(run, feature).items():
        yield tag("p", "Importance ", tag("b", percent(share)), f" for {output}" * several)
    # The survey sees only a text's length, a vector's mean or a time's day, which say little of what these explain.
    if feature.type in ("number", "binary", "category") and not (column.distribution and column.distribution.measure):
        for output, share in column.explains.items():
            yield tag("p", "Alone explains ", tag("b", percent(share)), f" of {output if several else 'the target'}")


def _described(feature: Feature, column: Column) -> list[str | None]:
    metadata = feature.metadata
    words = [None if feature.column == feature.name else f"from {feature.column!r}"]
    if feature.type == "number" and metadata["count"]:
        mean, deviation, low, high = (short(metadata[key]) for key in ("mean", "std", "min", "max"))
        words.append(f"{low} to {high}, mean {mean} \N{PLUS-MINUS SIGN} {deviation}")
    elif feature.type == "category":
        words.append(counted(metadata["vocab_size"] - 1, "value" if "idx2str" in metadata else "hash bucket"))
    elif "vocab_size" in metadata:
        words.append(f"vocabulary of {metadata['vocab_size']:,}")
    elif feature.spec.shape and feature.type != "date":
        words.append(" \N{MULTIPLICATION SIGN} ".join(map(str, feature.spec.shape)) + " values")
    return [*words, column.distribution.measure if column.distribution else None]
