"""Settles the decimal mark and the date order of each column, once for the whole source."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from feedline._support.messages import warn
from feedline._table import (
    DATE_WORDS,
    OTHER_MARK,
    Spelling,
    contiguous,
    decimal_evidence,
    is_text,
    mostly_match,
    numbers_before_units,
    order_evidence,
    plain_text,
    tidy,
    unix_unit,
)
from feedline.errors import DataError
from feedline.sources._options import SourceOptions

Kind = Literal["number", "date"]
Evidence = dict[tuple[Kind, str], Counter[str]]

_ROUGHLY = rf"(?is)(?:(?:[-+(.,]|{DATE_WORDS}).*)?[\d$€£¥₹].*|[-+]?inf.*"
"""Every number and date, and few labels. The exact patterns take Arrow 20 ms to compile, for each column."""


def looks_like(array: pa.Array | pa.ChunkedArray, *, share: float = 1.0) -> Kind | None:
    """What a sample of text reads as, under any spelling. Missing values count for nothing.

    Args:
        array: The sample.
        share: How much of it must read so, from 0 to 1.
    """
    text = tidy(plain_text(array)).drop_null()
    if not len(text) or not mostly_match(text, _ROUGHLY, share):
        return None
    if 1 - decimal_evidence(text)["other"] / len(text) >= share:
        return "number"
    return "date" if 1 - order_evidence(text)["other"] / len(text) >= share else None


def evidence_in(table: pa.Table, questions: Sequence[tuple[Kind, str]]) -> Evidence:
    """What `table` shows of how each column is written."""
    evidence: Evidence = {}
    for kind, name in questions:
        column = contiguous(table[name])
        if is_text(column.type):
            evidence[kind, name] = _decimal_evidence(column) if kind == "number" else order_evidence(column)
        else:
            evidence[kind, name] = Counter(typed=len(column) - column.null_count)
    return evidence


def _decimal_evidence(column: pa.Array) -> Counter[str]:
    seen = decimal_evidence(column)
    if seen["other"] and len(numbers := numbers_before_units(column)):
        seen += decimal_evidence(numbers) + Counter({"with unit": len(numbers)})
    return seen


@dataclass(frozen=True)
class Speller:
    """Asks the options, then the head, then every row, then the fallback.

    A spelling that the head settles is never a silent guess: the kernels refuse a later value that contradicts it.
    """

    name: str
    options: SourceOptions
    untyped: bool
    head: pa.Table
    scan: Callable[[Sequence[tuple[Kind, str]]], Evidence] | None
    """Gathers evidence from every row; None if the head has them all."""
    note: Callable[[str], None]

    def settle(
        self, numbers: Sequence[str], dates: Sequence[str], fallback: Mapping[str, Spelling]
    ) -> dict[str, Spelling]:
        options = self.options
        decimal = options.decimal or OTHER_MARK.get(options.thousands or "")
        questions: list[tuple[Kind, str]] = [("number", name) for name in numbers if not decimal]
        questions += [("date", name) for name in dates if not options.date_order]
        evidence = evidence_in(self.head, questions)
        shared = self._shared_mark(evidence)
        if self.scan and (unsettled := [key for key in questions if self._is_open(key[0], evidence[key], shared)]):
            evidence |= self.scan(unsettled)
            shared = self._shared_mark(evidence)

        given = Spelling(
            self.untyped, decimal or ".", options.thousands or None, options.date_order, delimiter=options.delimiter
        )
        if decimal and not given.thousands:
            given = replace(given, thousands=OTHER_MARK[decimal])
        spellings = dict.fromkeys([*numbers, *dates], given)
        for (kind, name), seen in evidence.items():
            known = fallback.get(name)
            if kind == "date":
                spellings[name] = replace(spellings[name], date_order=self._date_order(name, seen, known))
            elif mark := self._decimal_mark(name, seen, shared, known):
                thousands = options.thousands or OTHER_MARK[mark]
                spellings[name] = replace(spellings[name], decimal=mark, thousands=thousands)
        for name in dates:
            known = fallback.get(name)
            unit = unix_unit(self.head[name], known.unix_unit if known else None)
            spellings[name] = replace(spellings[name], zone=self._zone(name, known), unix_unit=unit)
        return spellings

    def _zone(self, name: str, known: Spelling | None) -> str | None:
        zone = getattr(self.head[name].type, "tz", None)
        if zone and known and known.zone and _clocks(zone) != _clocks(known.zone):
            warn(
                f"{self.name}: column {name!r} is in the time zone {zone}, and training's was in {known.zone}. "
                "Hours and days are those of each one's own clock, so convert it unless that is what you mean."
            )
        return zone

    @property
    def _expects_commas(self) -> bool:
        """Spreadsheets part fields with semicolons where the comma is the decimal mark."""
        return self.options.delimiter == ";"

    def _is_open(self, kind: Kind, seen: Counter[str], shared: str | None) -> bool:
        if kind == "date":
            return not (seen["dmy"] or seen["mdy"]) and bool(seen["either"] or seen["even"] or not seen.total())
        if seen["."] or seen[","] or seen["typed"]:
            return False
        return bool(seen["1,234"]) or (self._expects_commas and (shared is None or bool(seen["1.234"])))

    def _shared_mark(self, evidence: Evidence) -> str | None:
        """The decimal mark of the columns that prove one, if they agree."""
        columns = [seen for (kind, _), seen in evidence.items() if kind == "number"]
        if any(seen["1,234"] or (seen["1.234"] and self._expects_commas) for seen in columns):
            others: list[tuple[Kind, str]] = [("number", name) for name in self.head.column_names]
            # A column that nobody called a number may be a list, such as 1,2.
            numeric = [seen for seen in evidence_in(self.head, others).values() if not seen["other"]]
            columns += [seen for seen in numeric if self._expects_commas or not seen[","]]
        marks = {mark for seen in columns for mark in ".," if seen[mark]}
        return marks.pop() if len(marks) == 1 else None

    def _decimal_mark(self, name: str, seen: Counter[str], shared: str | None, known: Spelling | None) -> str | None:
        mark: str | None
        if seen["."] or seen[","]:
            mark = "." if seen["."] >= seen[","] else ","
        elif shared:
            mark = shared
        elif known and self._contradicts(known, seen):
            raise self._unclear(name, "1.234" if known.decimal == "," else "1,234")
        elif known and (known.thousands or known.decimal == "," or not seen["1,234"]):
            return known.decimal if known.thousands or known.decimal == "," else None
        elif seen["1,234"] and not seen["1.234"] and self.options.delimiter == ",":
            mark = "."
        elif seen["1,234"] and not seen["1.234"] and seen["with unit"] and not self._expects_commas:
            mark = "."  # 1,200 km
        elif seen["1,234"] or (seen["1.234"] and self._expects_commas):
            raise self._unclear(name, "1,234" if seen["1,234"] else "1.234")
        else:
            return None
        if mark == "," and (seen[","] or seen["1,234"] or seen["1.234"]):
            self.note(f"Column {name!r} is read with a decimal comma; the source option `decimal` overrides that.")
        elif seen["1,234"]:
            self.note(f"Commas in column {name!r} mark thousands; the source option `decimal` overrides that.")
        return mark

    def _contradicts(self, known: Spelling, seen: Counter[str]) -> bool:
        """Whether what training took for thousands is the decimal mark that this file's delimiter suggests."""
        if self.options.delimiter == known.delimiter or self.head.num_columns == 1:
            return False
        if known.decimal == ",":
            return bool(seen["1.234"]) and self.options.delimiter == ","
        return bool(seen["1,234"]) and self._expects_commas

    def _unclear(self, name: str, shape: str) -> DataError:
        return DataError(
            f"{self.name}: column {name!r} has numbers like {shape}, and no row shows whether {shape[1]!r} marks "
            "decimals or thousands. Set the source option `decimal` to '.' or ','."
        )

    def _date_order(self, name: str, seen: Counter[str], known: Spelling | None) -> Literal["dmy", "mdy"] | None:
        if seen["dmy"] or seen["mdy"]:
            day_first = seen["dmy"] >= seen["mdy"]
            self.note(f"Dates in column {name!r} have the {'day' if day_first else 'month'} first.")
            return "dmy" if day_first else "mdy"
        if known and known.date_order:
            return known.date_order
        if seen["either"]:
            raise DataError(
                f"{self.name}: column {name!r} has dates like 03/04/2021, and no row shows whether the day or the "
                "month comes first. Set the source option `date_order` to dmy or mdy."
            )
        return None


def _clocks(zone: str) -> pa.Array:
    """What the zone's clocks show at one instant in winter and one in summer, since a zone has several names."""
    return pc.local_timestamp(pa.array([1_705_000_000, 1_720_000_000], pa.timestamp("s", zone)))
