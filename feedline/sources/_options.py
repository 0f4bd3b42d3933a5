"""The config's `source` section. Each option overrides what would be detected."""

from typing import Literal

from feedline._options import Options


class SourceOptions(Options):
    names: list[str] | None = None
    delimiter: str | None = None
    encoding: str = "utf-8"
    na_values: list[str] | None = None
    decimal: str | None = None
    thousands: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    on_bad_rows: Literal["error", "drop"] = "error"
