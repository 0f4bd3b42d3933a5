"""From a column's profile and first rows to its type and options."""

import re
import shlex
from collections import Counter
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._support.extras import installed
from feedline._support.messages import listed
from feedline._table import (
    MARKERS,
    contiguous,
    is_text,
    matches,
    mostly_match,
    plain_text,
)
from feedline.errors import ConfigError, DataError
from feedline.preprocessing._config import Config, FeatureConfig
from feedline.preprocessing._inference._measures import Measure
from feedline.preprocessing._inference._numbers import (
    are_codes,
    are_unix_times,
    has_extreme_tail,
    may_be_codes,
    sampled_numbers,
)
from feedline.preprocessing._inference._profile import Profile, has_leading_zeros, is_bytes, media_in_bytes
from feedline.preprocessing.features._binary import is_truth, meanings
from feedline.preprocessing.features._tokens import PRINTED_LIST
from feedline.sources import Source, looks_like, normalize_name
from feedline.split import DatetimeSplitter, Splitter, StratifySplitter

INFERENCE_VERSION = 2
"""Part of the cache's key: raise it when the same table would get other types."""
FIRST_INFERENCE_VERSION = 1
"""Its rules stay for good: checkpoints of release 0.1.0 do not name their types, which only these can find again."""

_MOST_NUMERIC_CLASSES = 10
_ID_NAME = re.compile(r"(?i:^|.*[\W_])(?i:id|uuid|guid|key|index|idx|rownum|rownames?)$|.*[a-z]I[dD]$|(?i:id[\W_].*)")
_WITH_UNIT = (r"[-+]?\d.*", r"[-+]?\d[\d.,]* ?[\pL°][\pL/²³]{0,5}")
"""Roughly, and then exactly: Unicode's letters are slow to compile."""
_MEDIA = {"image": r"(?i).*\.(png|jpe?g|bmp|gif|tiff?|webp)", "audio": r"(?i).*\.(wav|flac|ogg|mp3|aiff?)"}


class Rules:
    """Each column's type and options, with `notes` on what a user would not expect."""

    def __init__(
        self,
        source: Source,
        config: Config,
        version: int,
        head: pa.Table,
        profiles: Mapping[str, Profile],
        measures: Mapping[str, Measure],
    ) -> None:
        self._source = source
        self._defaults = config.defaults
        self._splitter = config.preprocessing.splitter()
        self._first_rules = version == FIRST_INFERENCE_VERSION
        self._head = head
        self._profiles = profiles
        self._measures = measures
        self._sample = cache(lambda column: contiguous(head[column]).drop_null())
        self._numbers = cache(self._sampled_numbers)
        self.notes: list[str] = []

    def complete(self, feature: FeatureConfig, *, output: bool) -> FeatureConfig:
        if feature.type is not None:
            return feature
        column = self._source.match(feature.source_column)
        kind = self._as_split_needs(column, self._output_type(column)) if output else self._input_type(column)
        if kind == "other":
            raise ConfigError(f"No feature type fits the values of column {column!r}.")
        options = self._options_for(column, kind) | ({} if output else self._signal_options(column, kind))
        options |= feature.preprocessing
        return feature.model_copy(update={"type": kind} | ({"preprocessing": options} if options else {}))

    def input_for(self, column: str, chosen_type: str | None) -> FeatureConfig | None:
        kind = chosen_type or self._input_type(column)
        if not chosen_type and (reason := self._reason_to_leave_out(column, kind)):
            self.notes.append(f"Column {column!r} is left out: {reason}.")
            return None
        options = self._options_for(column, kind) | self._signal_options(column, kind)
        if kind == "number" and not self._has_default(kind, "missing_value_strategy", "fill_value"):
            options["missing_value_strategy"] = "fill_with_mean"
        settings: dict[str, Any] = {"preprocessing": options} if options else {}
        return FeatureConfig(name=column, type=kind, **settings)

    def _options_for(self, column: str, kind: str) -> dict[str, Any]:
        if kind == "number" and (measure := self._measure(column)):
            if not self._is_plain_money(column):
                self.notes.append(f"Column {column!r} {measure.description}.")
            return {"unit": measure.unit} | ({"na_values": list(measure.unreadable)} if measure.unreadable else {})
        if kind == "number" and (words := self._stray_words(column)):
            self.notes.append(
                f"Column {column!r} is read as numbers, and {words.total():,} cell(s) that are not count as missing: "
                f"{listed(sorted(words))}."
            )
            return {"na_values": sorted(words)}
        if kind == "text" and _is_unspaced(plain_text(self._sample(column))):
            return {} if self._has_default(kind, "tokenizer") else {"tokenizer": "characters"}
        if self._is_split_by(DatetimeSplitter, column) and self._splitter.options.datetime_format:
            return {"datetime_format": self._splitter.options.datetime_format}
        return {}

    def _signal_options(self, column: str, kind: str) -> dict[str, Any]:
        """What lets a model use more of an input than its type's defaults would."""
        if self._first_rules:
            return {}
        profile = self._profiles[column]
        options: dict[str, Any] = {}
        if kind == "binary" and {value.strip() for value in profile.values or ()} <= {"0", "1", "0.0", "1.0"}:
            options["counts"] = True
        if kind == "binary" and profile.missing and not self._has_default(kind, "fill_value"):
            options["missing_value_strategy"] = "fill_with_half"
        if kind == "number" and has_extreme_tail(self._numbers(column)):
            options["normalization"] = "log1p"
        if kind == "number" and column not in self._measures and may_be_codes(self._numbers(column)):
            options["codes"] = True
        if column == self._source.time_index:
            options["optional"] = True  # a frame's rows lose their index when they become records or a file
        return {name: value for name, value in options.items() if not self._has_default(kind, name)}

    def _measure(self, column: str) -> Measure | None:
        """If the column can be read in one unit."""
        measure = self._measures.get(column)
        return measure if measure and measure.unit else None

    def _is_plain_money(self, column: str) -> bool:
        return self._profiles[column].kinds == {"number"} and not self._measures[column].unreadable

    def _sampled_numbers(self, column: str) -> np.ndarray:
        measure = self._measure(column)
        return sampled_numbers(self._sample(column), measure.unit if measure else None)

    def _number_type(self, column: str) -> str:
        """Of an input that is all numbers."""
        profile = self._profiles[column]
        if self._first_rules or column in self._measures:
            return "number"
        if profile.missing and len(profile.values or ()) == 1:
            return "category"  # Filled with its mean, it would be constant.
        if are_unix_times(column, self._numbers(column)):
            return "date"
        return "category" if are_codes(column, self._numbers(column)) else "number"

    def _stray_words(self, column: str) -> Counter[str]:
        """The words that alone keep a column from being one of numbers."""
        profile = self._profiles[column]
        if self._first_rules or not (profile.strays and profile.strays.words):
            return Counter()
        sample = plain_text(self._sample(column)).drop_null()
        return (
            profile.strays.words if profile.strays.are_mistakes(profile.missing, profile.values, sample) else Counter()
        )

    def _has_default(self, kind: str, *options: str) -> bool:
        return kind in self._defaults and not self._defaults[kind].preprocessing.keys().isdisjoint(options)

    def _is_split_by(self, splitter: type[Splitter], column: str) -> bool:
        return isinstance(self._splitter, splitter) and normalize_name(self._splitter.options.column) == normalize_name(
            column
        )

    def _as_split_needs(self, column: str, kind: str) -> str:
        """Whoever stratifies by a column of a few numbers, or of whole ones, means them as classes."""
        if kind != "number" or not self._is_split_by(StratifySplitter, column):
            return kind
        whole = matches(plain_text(self._sample(column)), r"-?\d+(\.0)?").all()
        return "category" if whole or self._profiles[column].values is not None else kind

    def _output_type(self, column: str) -> str:
        profile = self._profiles[column]
        if "nested" in profile.kinds:
            return _nested_type(self._sample(column))
        if (measure := self._measures.get(column)) and not measure.unit and profile.kinds == {"number"}:
            raise DataError(f"The target {column!r} {measure.description}. Convert them, or declare its type.")
        if self._stray_words(column) or (self._measure(column) and profile.values is None):
            return "number"
        numeric = profile.kinds == {"number"}
        if not numeric and (kind := _printed_list_type(plain_text(self._sample(column)).drop_null())):
            return kind
        labels = [value for value in profile.values or () if not (numeric and value.strip().lower() in MARKERS)]
        if profile.values is not None and not labels:
            raise DataError(f"The target {column!r} has no values in {self._source.name}.")
        clean = profile.values is not None and len(labels) == len(profile.values)
        if clean and len(meanings(labels)) <= 2:
            return "binary"
        if not numeric:
            self._note_stray_text(column)
            if markers := sorted(label for label in labels if label.strip().lower() in MARKERS):
                self.notes.append(
                    f"The target {column!r} has {listed(markers)} among its classes. If that means a missing label, "
                    f"list it in `na_values` (--na-values {shlex.quote(markers[0])})."
                )
            return "category"
        whole = all(re.fullmatch(r"-?\d+(\.0)?", label) for label in labels)
        if clean and whole and len(labels) <= min(_MOST_NUMERIC_CLASSES, len(self._head) // 5):
            self.notes.append(f"The target {column!r} has {len(labels)} whole values, so they are taken as classes.")
            return "category"
        if whole and not clean and 0 < len(labels) <= _MOST_NUMERIC_CLASSES:
            markers = sorted((profile.values or frozenset()).difference(labels))
            self.notes.append(
                f"The target {column!r} is taken as a number. "
                f"If its values are classes, list {listed(markers)} in `na_values`."
            )
        return "number"

    def _input_type(self, column: str) -> str:
        profile, sample = self._profiles[column], self._sample(column)
        if "nested" in profile.kinds:
            return _nested_type(sample)
        if self._is_split_by(DatetimeSplitter, column):
            return "date"
        if profile.values and all(map(is_truth, profile.values)) and len(meanings(profile.values)) == 2:
            return "binary"
        if profile.kinds == {"date"}:
            return "date"
        if profile.kinds == {"number"}:
            return self._as_split_needs(column, self._number_type(column))
        if self._measure(column) or self._stray_words(column):
            return self._as_split_needs(column, "number")
        self._note_stray_text(column)
        text = plain_text(sample).drop_null()
        if not len(text):
            return "category"
        for kind, pattern in _MEDIA.items():
            if mostly_match(text, pattern):
                return kind
        if listed_as := _printed_list_type(text):
            return listed_as
        words = pc.mean(pc.count_substring(pc.utf8_trim_whitespace(text), " ")).as_py() + 1
        sentences = profile.values is None and (words >= 3 or _is_unspaced(text))
        return "text" if sentences and len(text.unique()) > len(text) / 2 else "category"

    def _note_stray_text(self, column: str) -> None:
        """A column that is nearly all numbers, or dates, is more likely one with a typo than one of labels."""
        sample = self._sample(column)
        if (measure := self._measures.get(column)) and not measure.unit:
            self.notes.append(f"Column {column!r} {measure.description}, so it is not read as a number.")
            return
        if self._profiles[column].values is not None or not is_text(sample.type) or has_leading_zeros(sample):
            return
        if kind := looks_like(sample, share=0.95):
            self.notes.append(
                f"Column {column!r} is mostly {kind}s, but not all, so it is not read as a {kind}. "
                "Declare it as one to be shown the line that is not."
            )
        elif len(text := plain_text(sample)) and all(mostly_match(text, each, 0.95) for each in _WITH_UNIT):
            self.notes.append(
                f"Column {column!r} has values such as {text[0].as_py()!r}, so it is not read as a number. "
                "If they are measurements, write them in one unit."
            )

    def _reason_to_leave_out(self, column: str, kind: str) -> str | None:
        profile = self._profiles[column]
        if profile.values is not None and len(profile.values) <= 1 and not (profile.values and profile.missing):
            return "it is constant" if profile.values else "it is empty"
        if kind == "number" and (measure := self._measures.get(column)) and not measure.unit:
            return f"it {measure.description}"
        if kind == "other":
            return "no feature type fits its values"
        if kind in ("image", "audio") and not installed("PIL" if kind == "image" else "soundfile"):
            return f"it holds {kind} files, which need the extra feedline[{kind}]"
        if kind in ("number", "category") and self._is_id(column, kind):
            return "it looks like an id"
        return None

    def _is_id(self, column: str, kind: str) -> bool:
        if kind == "number" and ((self._numbers(column) % 1).any() or self._measure(column)):
            return False
        sample, named = self._sample(column), bool(_ID_NAME.fullmatch(column))
        spare = 0 if kind == "number" else len(sample) // (2 if named else 20) + 1
        if _repeats(sample[: 3 * spare + 100]) > spare:  # The first rows settle it for most columns.
            return False
        text = plain_text(sample).drop_null()
        # A label with a row or two to its name teaches nothing. If it is called an id as well, that settles it.
        distinct_share = 1 if kind == "number" else 0.5 if named and len(text) >= 100 else 0.95
        if len(text) < (2 if named else 20) or len(text.unique()) < len(text) * distinct_share:
            return False
        if kind == "category":
            return True
        if not matches(text, r"-?\d{1,18}").all():
            return named and bool(matches(text, r"\d+").all())
        numbers = text.cast(pa.int64()).to_numpy()
        return named or (numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all()))


def _repeats(values: pa.Array) -> int:
    text = plain_text(values).drop_null()
    return len(text) - len(text.unique())


def _is_unspaced(text: pa.Array) -> bool:
    """Whether these are sentences in a script that puts no spaces between words."""
    if pc.all(pc.string_is_ascii(text[:1000])).as_py():
        return False
    letters = pc.count_substring_regex(text[:1000], r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]")
    return (pc.mean(letters).as_py() or 0) >= 8


def _nested_type(sample: pa.Array) -> str:
    kind = sample.type
    if not len(sample):
        return "other"
    if is_bytes(kind):
        return media_in_bytes(sample) or "other"
    if not (pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)):
        return "other"
    if is_text(kind.value_type):
        return "set"
    numeric = pa.types.is_integer(kind.value_type) or pa.types.is_floating(kind.value_type)
    return _list_type(pc.list_value_length(sample)) if numeric else "other"


def _printed_list_type(text: pa.Array) -> str | None:
    """The type of a column of lists that has been through a CSV file."""
    if len(text) and mostly_match(text, r"\[[-+.,\seE\d]*\]"):
        return _list_type(pc.count_substring(text, ","))
    return "set" if mostly_match(text, PRINTED_LIST) and matches(text, r"""(?s).*['"].*""").any() else None


def _list_type(lengths: pa.Array) -> str:
    return "vector" if len(lengths.unique()) == 1 else "timeseries"
