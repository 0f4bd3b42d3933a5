"""Gathers the figures while `feedline train` runs, and writes the page."""

import re
import time
from collections import defaultdict
from typing import Any

from feedline._storage import Location
from feedline._support.progress import Stage
from feedline.backends import Backend, Clues
from feedline.cli._report._figures import Figures, Reading
from feedline.cli._report._loading import Report
from feedline.cli._report._run import Run
from feedline.cli._report._slices import worst_slices
from feedline.cli._report._survey import survey
from feedline.loader import PreparedData
from feedline.metrics import baseline_scores
from feedline.models import as_model
from feedline.predict import Predictor
from feedline.runs import REPORT, read_record
from feedline.sources import SourceOptions, open_source

_FEWEST_ROWS = 20


class Stopwatch:
    """A progress listener that adds up each stage's time. The epochs count as one stage."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self._stages: dict[str, float] = defaultdict(float)

    def __call__(self, stage: Stage) -> None:
        if stage.finished:
            self._stages["Training" if re.fullmatch(r"Epoch \d+", stage.name) else stage.name] += stage.seconds

    def seconds(self) -> dict[str, float]:
        rest = time.perf_counter() - self._started - sum(self._stages.values())
        return self._stages | {"Start-up, testing and saving": max(rest, 0)}


def describe(data: str, prepared: PreparedData, backend: Backend) -> Figures:
    """The figures of the data. Take them before training: the source may be gone by its end."""
    config, engine = prepared.config, backend.df_engine
    source = open_source(data, engine, config.source, backend.storage_options)
    # An option that changes nothing is not worth a line.
    plain = SourceOptions().model_dump() | {"skip_rows": 0, "escape": ""}
    plain |= dict.fromkeys(("totals_row", "units_row", "skip_spaces"), False)
    if source.untyped:
        plain["encoding"] = None
    reading = Reading(
        name=source.name,
        columns=len(source.columns),
        options={name: value for name, value in source.options if value is not None and value != plain[name]},
        notes=list(prepared.notes),
        dropped=dict(prepared.dropped),
        split={"type": "as given"} if prepared.lineage.came_split else config.preprocessing.split,
    )
    columns = survey(prepared, engine)
    return Figures(columns=columns, reading=reading, digest=prepared.digest, from_cache=prepared.from_cache)


def clues_in(run: Location, seed: int | None) -> Clues:
    """What a run's report says of its data. A run of release 0.1.0 has no other record of that."""
    figures = Figures.read(run, read_record(run)["checksum"])
    return Clues(seed, figures.reading.split, figures.reading.dropped) if figures and figures.reading else Clues(seed)


def finish(run: Location, figures: Figures, model: Any, prepared: PreparedData, stopwatch: Stopwatch) -> Run:
    """Store the figures in a run that has just been trained. `model` is what the trainer gives."""
    scored = as_model(model, prepared.preprocessor)
    found = _importances(model, prepared, scored.explained_rows)
    if len(test := prepared.test):
        found |= {"baseline": baseline_scores(test, detail=True), "slices": worst_slices(scored, test, figures.columns)}
    figures.model_copy(update=found | {"seconds": stopwatch.seconds()}).write(run, read_record(run)["checksum"])
    return Run.read(run)


def _importances(model: Any, prepared: PreparedData, rows: int | None) -> dict[str, Any]:
    """On held-out rows, if there are enough to shuffle."""
    part = next((each for each in (prepared.test, prepared.validation) if len(each) >= _FEWEST_ROWS), prepared.train)
    if len(part) < 2:
        return {}
    with Predictor(model, prepared.preprocessor) as predictor:
        return {"importances": predictor.explain(part, rows=rows), "explained_part": part.name}


def write_page(run: Location, page: Location | None = None) -> Location:
    text = Report.read(run).html
    page = page or run / REPORT
    page.write_bytes(text.encode())
    return page
