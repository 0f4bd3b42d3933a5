"""The page's section on how much each input matters to the model."""

from collections.abc import Mapping
from typing import Any

from feedline._support.markup import Html, figure, table, tag
from feedline._support.messages import percent
from feedline.cli._report import _charts
from feedline.cli._report._columns import anchors
from feedline.cli._report._run import Run
from feedline.cli._report._words import counted

_INPUTS_SHOWN = 15


def importance(run: Run) -> Any:
    by_output = run.figures.importances
    if not by_output:
        return tag("p", "This run holds no importances. ", tag("code", "feedline explain RUN DATA"), " gives them.")
    ids = anchors(run)
    cards = {feature.column: ids[feature.name] for feature in reversed(run.preprocessor.inputs)}
    remark = (
        "Each input's share of how far the predictions move when its values are shuffled between the "
        f"{run.figures.explained_part} rows. It shows what the model relies on, not what causes the target."
    )
    figures = (_bars(output, shares, cards, wide=len(by_output) == 1) for output, shares in by_output.items())
    return [tag("p", remark), tag("div", figures, class_="figures")]


def _bars(output: str, shares: Mapping[str, float], cards: Mapping[str, str], *, wide: bool) -> Html:
    if not (largest := max(shares.values())):
        return figure(output, tag("p", "No input moves the predictions."), wide=wide)
    ranked = list(shares.items())
    rows = [
        (tag("a", column, href=f"#{cards[column]}", title=column), _charts.bar(share / largest, "test"), percent(share))
        for column, share in ranked[:_INPUTS_SHOWN]
    ]
    rest = [share for _, share in ranked[_INPUTS_SHOWN:]]
    note = tag("p", f"That leaves {percent(sum(rest))} to {counted(len(rest), 'other input')}.") if rest else None
    return figure(output, [table((), rows, "labels importances"), note], wide=wide)
