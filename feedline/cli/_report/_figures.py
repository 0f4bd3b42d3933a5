"""What the report knows beyond `run.json`: a small file in the run, so that the page can be drawn again anywhere."""

from typing import Any, Self

import pydantic

from feedline._storage import Location, StoredFormat
from feedline._survey import Distribution
from feedline.errors import CacheError

_FORMAT = StoredFormat("feedline-report", 1)
_FILE = "report.json"


class _Stored(pydantic.BaseModel, frozen=True):
    pass


class Column(_Stored, frozen=True):
    distribution: Distribution | None = None
    unknown: dict[str, int] = {}
    """By part, the rows whose category is not in the vocabulary."""
    explains: dict[str, float] = {}
    """By output, the share of its variance in the held-out rows that this column alone predicts."""


class Reading(_Stored, frozen=True):
    name: str
    columns: int
    options: dict[str, Any]
    """Given or detected."""
    notes: list[str]
    dropped: dict[str, int]
    split: dict[str, Any]


class Slice(_Stored, frozen=True):
    column: str
    values: str
    rows: int
    error: float
    """The share of wrong predictions, or for a number the mean absolute error."""
    beyond_noise: bool


class Slices(_Stored, frozen=True):
    """The `worst` slices of a sample of the test rows, beside the whole sample's `error`."""

    rows: int
    error: float
    worst: list[Slice]


class Figures(_Stored, frozen=True):
    columns: dict[str, Column]
    reading: Reading | None = None
    digest: str | None = None
    from_cache: bool = False
    baseline: dict[str, dict[str, float | None]] = {}
    importances: dict[str, dict[str, float]] = {}
    """What `Predictor.explain` gives for the `explained_part`."""
    explained_part: str | None = None
    slices: dict[str, Slices] = {}
    """By output."""
    cross_validation: dict[str, Any] | None = None
    seconds: dict[str, float] = {}
    """By stage, in order."""

    def write(self, run: Location, weights_checksum: str) -> None:
        _FORMAT.write(run / _FILE, {"weights": weights_checksum, **self.model_dump(exclude_defaults=True)})

    @classmethod
    def read(cls, run: Location, weights_checksum: str) -> Self | None:
        """None if the run has no figures, or has those of an earlier run in the same folder."""
        try:
            stored = _FORMAT.read(run / _FILE)
            return cls.model_validate(stored) if stored.get("weights") == weights_checksum else None
        except FileNotFoundError:
            return None
        except pydantic.ValidationError:
            raise CacheError(f"{run / _FILE} is damaged. Delete it to get a report from the rest of the run.") from None
