"""A run's report as a Python object, which a notebook shows."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from feedline._support.markup import tag
from feedline.errors import CacheError

if TYPE_CHECKING:
    from feedline._storage import Location


@dataclass(frozen=True, repr=False)
class Report:
    """A run's report. It comes from `feedline.load_report`.

    Attributes:
        html: The whole page, as `feedline report` writes it.
        text: Each output's headline, and the warnings.
    """

    html: str
    text: str

    @classmethod
    def read(cls, folder: Location) -> Self:
        """The report of the run in `folder`."""
        from feedline.cli._report._findings import findings
        from feedline.cli._report._headline import summary
        from feedline.cli._report._page import render
        from feedline.cli._report._run import Run
        from feedline.runs import RECORD

        try:
            run = Run.read(folder)
            lines = [summary(output, headline) for output, headline in run.headlines.items()]
            lines += [f"Warning: {finding.text}" for finding in findings(run)]
            return cls(render(run), "\n".join([f"Report of {folder}", *lines]))
        except KeyError as error:
            raise CacheError(f"The run {folder} is damaged: {RECORD} lacks {error}.") from None

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        """In a frame, so that the page's styles and the notebook's leave each other alone."""
        page = self.html.replace("<head>", '<head><base href="about:srcdoc">', 1)  # or its links lead to the notebook
        return tag("iframe", srcdoc=page, sandbox="", title="Feedline report", style="width:100%;height:720px;border:0")


def load_report(run: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None) -> Report:
    """The report of a saved run, drawn from its figures. It needs neither the data nor the model, and writes nothing.

    Args:
        run: The folder or URL that training wrote.
        storage_options: For fsspec, to reach the run.
    """
    from feedline._storage import Location

    return Report.read(Location.of(run, storage_options))
