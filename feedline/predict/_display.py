"""A predictor, and the run that it came from, in a line and for a notebook."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from feedline._support.markup import Html, overview, table
from feedline.preprocessing import Preprocessor, features_in_words, features_table
from feedline.runs import StoredRun, model_entry


@dataclass(frozen=True)
class Origin:
    words: str
    test: Mapping[str, Mapping[str, float | None]] = field(default_factory=dict)

    @classmethod
    def of(cls, run: StoredRun) -> Self:
        record = run.record
        trained = record["exported"]["from"] if "exported" in record else model_entry(record)
        kind = "exported " * ("exported" in record) + trained["type"]
        return cls(f"{kind} from {run.folder}, with {record['rows']['train']:,} training rows", record["test"] or {})

    def text(self, preprocessor: Preprocessor) -> str:
        return f"<Predictor: {self.words}; {features_in_words(preprocessor)}>"

    def html(self, preprocessor: Preprocessor) -> Html:
        rows = [
            (output, name, "n/a" if value is None else f"{value:,.5g}")
            for output, metrics in self.test.items()
            for name, value in metrics.items()
        ]
        metrics = table(("output", "metric", "on the test rows"), rows) if rows else None
        return overview("Predictor", self.words, metrics, features_table(preprocessor))
