"""Everything that the page is drawn from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from feedline._storage import Location
from feedline.cli._report._figures import Figures
from feedline.cli._report._survey import from_statistics
from feedline.preprocessing import Preprocessor
from feedline.runs import StoredRun, model_entry


@dataclass(frozen=True)
class Run:
    record: dict[str, Any]
    preprocessor: Preprocessor
    figures: Figures

    @classmethod
    def read(cls, folder: Location) -> Self:
        stored = StoredRun.read(folder, model_files=False)
        record, preprocessor = stored.record, stored.preprocessor
        figures = Figures.read(folder, record["checksum"]) or Figures(columns=from_statistics(preprocessor))
        return cls(record, preprocessor, figures)

    @cached_property
    def rows(self) -> dict[str, int]:
        """Of the parts that have any."""
        counted = {part: census.rows for part, census in self.preprocessor.census.items()}
        counted["train"] = self.record["rows"]["train"]  # with those that oversampling repeats
        return {part: rows for part, rows in counted.items() if rows}

    @property
    def test(self) -> dict[str, dict[str, float | None]]:
        return self.record["test"] or {}

    @property
    def details(self) -> dict[str, dict[str, Any]]:
        return self.record["test_details"] or {}

    @property
    def headlines(self) -> dict[str, dict[str, Any]]:
        """By output. A run of release 0.1.0 has none."""
        return {output: each["headline"] for output, each in self.details.items() if "headline" in each}

    @property
    def history(self) -> list[dict[str, Any]]:
        return self.record["history"]

    @property
    def blend(self) -> dict[str, Any] | None:
        """The members' scores and weights, if the model has members."""
        return model_entry(self.record)["metadata"].get("blend")

    def missing_share(self, feature: str, part: str) -> float:
        census = self.preprocessor.census.get(part)
        return census.missing.get(feature, 0) / census.rows if census else 0.0
