"""Charts as inline SVG and tables. Their colours are the style sheet's, by the class of each mark."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from feedline._support.markup import Html, joined, table, tag
from feedline._support.messages import percent
from feedline._survey import Distribution
from feedline.cli._report._words import short
from feedline.metrics import ANOTHER, OTHER

_WIDTH, _HEIGHT = 460, 290
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 446, 12, 244
_SMALL_WIDTH, _SMALL_HEIGHT = 300, 104
_MOST_DOTS = 30

Points = Sequence[tuple[float, float]]


def _tick(value: float) -> str:
    return short(value, digits=7)


def _percentage(share: float) -> str:
    return f"{_tick(100 * share)}%"


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    title: str
    whole: bool = False
    label: Callable[[float], str] = _tick

    @classmethod
    def around(cls, values: Sequence[float], title: str, **options: Any) -> Self:
        """From the round number below these values to the one above."""
        step = _round_step((max(values) - min(values)) or abs(values[0]) or 1)
        low, high = math.floor(min(values) / step) * step, math.ceil(max(values) / step) * step
        if low == high:  # room towards zero, which a share of 100% has too
            low, high = (low - step, high) if low > 0 else (low, high + step)
        return cls(low, high, title, **options)

    def ticks(self) -> list[float]:
        step = max(_round_step(self.high - self.low), self.whole)
        return [at * step for at in range(math.ceil(self.low / step - 1e-6), math.floor(self.high / step + 1e-6) + 1)]

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


def _round_step(span: float) -> float:
    power = 10.0 ** math.floor(math.log10(span / 6))
    return next(power * factor for factor in (1, 2, 5, 10) if span <= 6.001 * power * factor)


@dataclass(frozen=True)
class Plot:
    x: Scale
    y: Scale

    def at(self, x: float, y: float) -> tuple[float, float]:
        return _LEFT + self.x.share(x) * (_RIGHT - _LEFT), _BOTTOM - self.y.share(y) * (_BOTTOM - _TOP)

    def line(self, points: Points, class_: str) -> Html:
        return tag("path", d=_path([self.at(*point) for point in points]), class_=f"line {class_}")

    def area(self, points: Points, class_: str) -> Html:
        outline = [(points[0][0], self.y.low), *points, (points[-1][0], self.y.low)]
        return tag("path", d=_path([self.at(*point) for point in outline]), class_=f"area {class_}")

    def dots(self, points: Points, class_: str) -> list[Html]:
        places = [(self.at(*point), f"{short(point[0])}: {short(point[1])}") for point in points]
        return [tag("circle", tag("title", text), cx=x, cy=y, r=3, class_=class_) for (x, y), text in places]

    def upright(self, x: float) -> Html:
        return self.line([(x, self.y.low), (x, self.y.high)], "guide")

    def draw(self, description: str, *marks: Any) -> Html:
        frame = []
        for tick in self.y.ticks():
            y = self.at(0, tick)[1]
            frame.append(tag("path", d=_path([(_LEFT, y), (_RIGHT, y)]), class_="grid"))
            frame.append(tag("text", self.y.label(tick), x=_LEFT - 7, y=y + 4, text_anchor="end"))
        for tick in self.x.ticks():
            frame.append(tag("text", self.x.label(tick), x=self.at(tick, 0)[0], y=_BOTTOM + 18, text_anchor="middle"))
        frame.append(tag("text", self.x.title, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 6, text_anchor="middle"))
        turned = f"translate(11 {(_TOP + _BOTTOM) // 2}) rotate(-90)"
        frame.append(tag("text", self.y.title, transform=turned, text_anchor="middle"))
        return tag("svg", frame, marks, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=description)


def _path(points: Points) -> str:
    return "M" + " ".join(f"{round(x, 1):g},{round(y, 1):g}" for x, y in points)


def _steps(edges: Sequence[float], heights: Sequence[float]) -> Points:
    return [(edge, height) for index, height in enumerate(heights) for edge in edges[index : index + 2]]


def curves(series: Mapping[str, Points], title: str, best_epoch: int, *, shares: bool = False) -> Html:
    """A line over the epochs for each part, with a mark at the epoch that was kept."""
    epochs, values = zip(*(point for points in series.values() for point in points), strict=True)
    margin = max(0.3, (max(epochs) - min(epochs)) * 0.02)
    x = Scale(min(epochs) - margin, max(epochs) + margin, "epoch", whole=True)
    plot = Plot(x, Scale.around(values, title, label=_percentage if shares else _tick))
    marks = [
        (plot.line(points, part), plot.dots(points if len(points) <= _MOST_DOTS else (), part))
        for part, points in series.items()
    ]
    return plot.draw(f"{title} by epoch", plot.upright(best_epoch), marks)


def roc(curve: Mapping[str, Sequence[float]]) -> Html:
    points = list(zip(curve["false_positive_rate"], curve["true_positive_rate"], strict=True))
    plot = Plot(Scale(0, 1, "false positive rate"), Scale(0, 1, "true positive rate"))
    return plot.draw(
        "ROC curve", plot.area(points, "test"), plot.line([(0, 0), (1, 1)], "guide"), plot.line(points, "test")
    )


def precision_recall(curve: Mapping[str, Sequence[float]], baseline: float, chosen: tuple[float, float] | None) -> Html:
    """In steps, whose area is the average precision. The dashed line is what guessing gives."""
    points = _steps([0, *curve["recall"]], curve["precision"])
    plot = Plot(Scale(0, 1, "recall"), Scale(0, 1, "precision"))
    marks = plot.area(points, "test"), plot.line([(0, baseline), (1, baseline)], "guide"), plot.line(points, "test")
    return plot.draw("Precision-recall curve", marks, plot.dots([chosen] if chosen else [], "train"))


def calibration(predicted: Sequence[float], observed: Sequence[float]) -> Html:
    points, top = list(zip(predicted, observed, strict=True)), min(1, Scale.around([0, *predicted, *observed], "").high)
    plot = Plot(*(Scale(0, top, title, label=_percentage) for title in ("predicted probability", "observed share")))
    diagonal = plot.line([(0, 0), (top, top)], "guide")
    return plot.draw("Calibration curve", diagonal, plot.line(points, "test"), plot.dots(points, "test"))


def residuals(edges: Sequence[float], counts: Sequence[int]) -> Html:
    shares = [count / sum(counts) for count in counts]
    y = Scale.around([0, *shares], "share of test rows", label=_percentage)
    plot = Plot(Scale(min(edges[0], 0), max(edges[-1], 0), "actual less predicted"), y)
    points = _steps(edges, shares)
    return plot.draw("Residuals", plot.area(points, "test"), plot.line(points, "test"), plot.upright(0))


def confusion(labels: Sequence[str], counts: Sequence[Sequence[float]]) -> Html:
    """Each cell is shaded by its share of its row. Many classes are numbered, so that the columns stay narrow."""
    numbered = len(labels) > 3 or max(map(len, labels)) > 14
    names = [
        tag("div", [tag("b", index), " "] if numbered else None, label, title=label)
        for index, label in enumerate(labels, 1)
    ]
    rows = [
        [name, *(_shaded(count, sum(row), right=column == index) for column, count in enumerate(row))]
        for index, (name, row) in enumerate(zip(names, counts, strict=True))
        if labels[index] != ANOTHER
    ]
    header = [
        "actual \N{DOWNWARDS ARROW} predicted \N{RIGHTWARDS ARROW}",
        *(range(1, len(labels) + 1) if numbered else labels),
    ]
    matrix = tag("div", table(header, rows, "matrix" + " dense" * (len(labels) > 5)), class_="scrolls")
    note = f"Column {len(labels)} holds the rows of one of the {OTHER} classes that were taken for another of them."
    return joined([matrix, tag("p", note) if labels[-1] == ANOTHER else None])


def _shaded(count: float, total: float, *, right: bool) -> Html:
    share = count / (total or 1)
    kind = "none" if not count else "right" if right else "wrong"
    return tag(
        "span",
        f"{count:,.0f}",
        class_=kind,
        style=f"--share:{8 + 47 * share:.0f}%",
        title=f"{percent(share)} of the row",
    )


def distribution(figures: Distribution) -> Html:
    shares = {part: [count / sum(each) for count in each] for part, each in figures.counts.items() if any(each)}
    if not shares:
        return Html()
    tallest = max(max(each) for each in shares.values())
    return _histogram(figures, shares, tallest) if figures.ordered else _label_bars(figures.labels, shares, tallest)


def _histogram(figures: Distribution, shares: Mapping[str, list[float]], tallest: float) -> Html:
    bars = len(figures.labels) - 1
    edges = [1 + (_SMALL_WIDTH - 2) * at / bars for at in range(bars + 1)]
    marks = []
    for part, each in shares.items():
        points = _steps(edges, [_SMALL_HEIGHT - (_SMALL_HEIGHT - 3) * share / tallest for share in each])
        outline = _path([(edges[0], _SMALL_HEIGHT), *points, (edges[-1], _SMALL_HEIGHT)])
        marks.append(tag("path", d=outline, class_="area train" if part == "train" else f"line thin {part}"))
    for at, anchor in {bars // 2: "middle", 0: "start", bars: "end"}.items():
        marks.append(tag("text", figures.labels[at], x=edges[at], y=_SMALL_HEIGHT + 15, text_anchor=anchor))
    description = f"Histogram from {figures.labels[0]} to {figures.labels[-1]}"
    return tag("svg", marks, viewBox=f"0 0 {_SMALL_WIDTH} {_SMALL_HEIGHT + 19}", role="img", aria_label=description)


def _label_bars(labels: Sequence[str], shares: Mapping[str, list[float]], tallest: float) -> Html:
    rows = [
        (
            tag("span", label, title=label),
            [bar(each[at] / tallest, part, f"{part}: {percent(each[at])}") for part, each in shares.items()],
            percent(shares["train"][at]) if "train" in shares else None,
        )
        for at, label in enumerate(labels)
    ]
    return table((), rows, "labels")


def bar(share: float, class_: str, title: str | None = None) -> Html:
    return tag("i", class_=f"bar {class_}", style=f"width:{share:.1%}", title=title)


def legend(parts: Sequence[str]) -> Html:
    return tag("span", (tag("span", tag("i", class_=f"key {part}"), part) for part in parts), class_="legend")
