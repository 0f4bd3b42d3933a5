"""The config's `source` section. Each option overrides what would be detected."""

import io
import re
from typing import Literal, Self

import pydantic

from feedline._support.options import Options

_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:\.([0-9]+))?")

SELECTING_OPTIONS = frozenset({"query", "version"})
"""They choose one source's rows, which its fingerprint stands for. No cache entry or preprocessor keeps them."""


class SourceOptions(Options):
    """How a source is read: the config's `source` section. Each field's description says what it overrides."""

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)

    names: list[str] | None = pydantic.Field(default=None, description="Names for the columns, in order.")
    delimiter: str | None = pydantic.Field(default=None, description="The character between fields.")
    encoding: str = pydantic.Field(default="utf-8", description="The text encoding. It is never detected.")
    na_values: list[str] | None = pydantic.Field(default=None, description="Values that mean missing in every column.")
    decimal: str | None = pydantic.Field(default=None, description="The decimal mark: a point or a comma.")
    thousands: str | None = pydantic.Field(default=None, description="The mark between groups of digits.")
    date_order: Literal["dmy", "mdy"] | None = pydantic.Field(default=None, description="How to read 03/04/2021.")
    on_bad_rows: Literal["error", "drop"] = pydantic.Field(
        default="error", description="What to do with unreadable rows."
    )
    format: str | None = pydantic.Field(default=None, description="The file format, where the name does not tell it.")
    header: bool | None = pydantic.Field(default=None, description="Whether a row names the columns.")
    skip_rows: int | None = pydantic.Field(default=None, ge=0, description="How many rows lie above the table.")
    totals_row: bool | None = pydantic.Field(
        default=None, description="Whether the last row is a total, to be left out."
    )
    units_row: bool | None = pydantic.Field(
        default=None, description="Whether the row below the header holds units, to be left out."
    )
    keep_empty_rows: bool = pydantic.Field(
        default=False, description="Read a row of bare delimiters as missing values."
    )
    keep_remarks: bool = pydantic.Field(
        default=False, description="Read comments, footers and repeated headers among the rows as rows."
    )
    quote: str | None = pydantic.Field(default=None, description="The character around fields; empty for none.")
    escape: str | None = pydantic.Field(
        default=None, description="The character before a literal quote; empty for none."
    )
    skip_spaces: bool | None = pydantic.Field(default=None, description="Whether to ignore spaces after a delimiter.")
    sheet: str | None = pydantic.Field(
        default=None, description="A workbook's sheet or a page's table: name, or index from 0."
    )
    widths: list[pydantic.PositiveInt] | None = pydantic.Field(
        default=None, description="Field widths of fixed-width text."
    )
    query: str | None = pydantic.Field(default=None, description="The SELECT whose rows are read from a database.")
    version: pydantic.StrictInt | str | None = pydantic.Field(
        default=None, description="A Delta Lake table's version, or an Iceberg table's snapshot id, branch or tag."
    )

    def for_other_sources(self) -> Self:
        """These options without `query` and `version`, which must not choose the rows of later data."""
        return self.parse(self.model_dump(exclude_unset=True, exclude=set(SELECTING_OPTIONS)), "source")

    @property
    def _missing(self) -> list[str]:
        """`na_values`, with each number among them also as writers pad it: -999 as -999.0 or -999,00."""
        # With three places, a mark might part thousands instead.
        point_is_decimal = self.decimal == "." or (self.delimiter == "," and not self.decimal)
        places = {".": range(1, 7) if point_is_decimal else [1, 2, 4, 5, 6], ",": [1, 2]}
        found = list(self.na_values or ())
        for number in filter(None, map(_NUMBER.fullmatch, self.na_values or ())):
            whole, fraction = number[1], (number[2] or "").rstrip("0")
            found.append(f"{whole}.{fraction}" if fraction else whole)
            found += [whole + mark + fraction.ljust(count, "0") for mark in places for count in places[mark]]
        return list(dict.fromkeys(found))

    @pydantic.field_validator("version")
    @classmethod
    def _digits_are_a_number(cls, value: int | str | None) -> int | str | None:
        if value is not None and str(value).startswith("-"):
            raise ValueError(f"a version is not negative, as {value} is. Leave it out for the current one.")
        return int(value) if isinstance(value, str) and value.isdecimal() else value

    @pydantic.field_validator("header", mode="before")
    @classmethod
    def _no_row_number(cls, value: object) -> object:
        if type(value) is int:  # To pandas, 0 means that the first row is the header.
            raise ValueError(f"give true or false, not {value}. `skip_rows` says how many rows lie above the header.")
        return value

    @pydantic.field_validator("delimiter", "quote", "escape")
    @classmethod
    def _one_character(cls, value: str | None, info: pydantic.ValidationInfo) -> str | None:
        if value is None or (value == "" and info.field_name != "delimiter"):
            return value
        value = "\t" if value in ("\\t", "tab") else value
        if len(value) != 1 or not value.isascii() or value in "\r\n\0":
            raise ValueError(f"{value!r} is not one ASCII character other than a line break.")
        return value

    @pydantic.field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str) -> str:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding=value)
        except LookupError:
            raise ValueError(f"Unknown encoding {value!r}. Common ones are utf-8, utf-16 and cp1252.") from None
        return value

    @pydantic.model_validator(mode="after")
    def _marks_differ(self) -> Self:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"`decimal` must be '.' or ',', not {self.decimal!r}.")
        if self.thousands and (len(self.thousands) > 1 or self.thousands.isalnum() or self.thousands == self.decimal):
            raise ValueError(f"`thousands` must be one mark other than the decimal mark, not {self.thousands!r}.")
        if self.delimiter is not None and self.delimiter in (self.quote, self.escape):
            raise ValueError("`delimiter` must differ from `quote` and `escape`.")
        return self
