"""Finds a run's rows again in a source that has grown, and appends the rest.

A run keeps how each segment was made, not which row went where. Each is made again in the same way, and its digest
then proves that every row is in the part that it was in.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pydantic

from feedline._support.hashing import json_digest
from feedline.backends._pipeline import Pipeline
from feedline.backends._request import Request
from feedline.backends._results import count_rows, files_of
from feedline.cache import KEY_NAME
from feedline.errors import DataError
from feedline.loader import FileMark, PreparedData, file_marks
from feedline.preprocessing import Config, Preprocessor, Sources
from feedline.sources import File, FileSource, Source


class RecordedSegment(pydantic.BaseModel, frozen=True):
    key: str = pydantic.Field(pattern=f"^{KEY_NAME.pattern}$")
    digest: str
    fingerprint: str
    rows: pydantic.PositiveInt
    files: list[FileMark]
    held_out_files: list[FileMark]


class RecordedData(pydantic.BaseModel, frozen=True):
    """What `Lineage.record` wrote."""

    seed: int
    came_split: bool
    preprocessing: dict[str, Any]
    segments: list[RecordedSegment] = pydantic.Field(min_length=1)


Rows = Sequence[File] | range
"""Some of a source: whole files, or rows by their position."""


@dataclass(frozen=True)
class Replay:
    pipeline: Pipeline
    sources: Sources
    """The whole source, and for data that came split the validation and test sets after it."""
    config: Config
    preprocessor: Preprocessor

    @property
    def source(self) -> Source:
        return next(iter(self.sources.values()))

    @cached_property
    def marks(self) -> Mapping[tuple[str, str | None], FileMark]:
        files = files_of(self.source)
        return dict(zip((file.key for file in files), file_marks(files), strict=True))

    @cached_property
    def source_rows(self) -> int:
        return count_rows(self.source, self.pipeline.engine)

    def recorded(self, record: RecordedData) -> tuple[PreparedData, Rows] | None:
        """The run's data and the source's rows that are not in it, or None if the source no longer holds that data."""
        for segments in self._places(record.segments):
            data = None
            for segment, rows in zip(record.segments, segments, strict=True):
                data = self.append(data, rows) if data else self.begin(rows, record.seed, segment)
                if data.digest != segment.digest:
                    break
            else:
                assert data is not None
                return data, self.rest(segments)
        return None

    def begin(self, rows: Rows, seed: int, recorded: RecordedSegment | None = None) -> PreparedData:
        sources = {**self.sources, next(iter(self.sources)): self._source_of(rows)}
        request = Request(sources, self.config, seed, self.preprocessor, rows=rows if isinstance(rows, range) else None)
        # The entry in which the preprocessor was fitted lies under another key.
        untouched = recorded and not request.rows and recorded.fingerprint == json_digest(request.fingerprints)
        found = self.pipeline.find(request, recorded.key) if recorded and untouched else None
        return found if found and recorded and found.digest == recorded.digest else self.pipeline.prepare(request)

    def append(self, data: PreparedData, rows: Rows) -> PreparedData:
        request = Request.after(data, self._source_of(rows), self.config)
        return self.pipeline.prepare(replace(request, rows=rows) if isinstance(rows, range) else request)

    def rest(self, segments: Sequence[Rows]) -> Rows:
        if isinstance(segments[-1], range):
            return range(segments[-1].stop, self.source_rows)
        taken = {file.key for files in segments for file in files if isinstance(file, File)}
        return [file for file in files_of(self.source) if file.key not in taken]

    def refuse_copies(self, new: Rows, seen: Sequence[FileMark]) -> None:
        """A copy would be split afresh, and so train on the rows that its original holds out."""
        names = {mark.content: mark.name for mark in seen if mark.content}
        for file in new if not isinstance(new, range) else ():
            if name := names.get(self.marks[file.key].content or ""):
                raise DataError(
                    f"{file} is a copy of {name}, which the run has seen, so its held-out rows would train. "
                    "Leave it out of the source."
                )

    def what_changed(self, segments: Sequence[RecordedSegment]) -> str:
        present = {mark.content for mark in self.marks.values()}
        for mark in (mark for segment in segments for mark in segment.files):
            if self.marks and mark.content not in present:
                same_name = any(each.name == mark.name for each in self.marks.values())
                return f"{mark.name} {'has changed' if same_name else 'is gone'}"
        return "some have changed, moved or gone"

    def _places(self, segments: Sequence[RecordedSegment]) -> Iterator[Sequence[Rows]]:
        """Where the segments may be: in the files that they were in, or else in order at the top of the source."""
        if files := self._files_of(segments):
            yield files
        if None in self.sources and sum(segment.rows for segment in segments) <= self.source_rows:
            ranges, start = [], 0
            for segment in segments:
                ranges.append(range(start, start := start + segment.rows))
            yield ranges

    def _files_of(self, segments: Sequence[RecordedSegment]) -> list[list[File]] | None:
        unclaimed: dict[str | None, list[File]] = defaultdict(list)
        for file in files_of(self.source):
            unclaimed[self.marks[file.key].content].append(file)
        found: list[list[File]] = [[] for _ in segments]
        for files, segment in zip(found, segments, strict=True):
            for mark in segment.files:
                if not (alike := unclaimed[mark.content]):
                    return None
                files.append(next((file for file in alike if file.location.name == mark.name), alike[0]))
                alike.remove(files[-1])
        return found if all(found) else None

    def _source_of(self, rows: Rows) -> Source:
        whole = isinstance(rows, range) or rows == files_of(self.source)
        return self.source.only(rows) if isinstance(self.source, FileSource) and not whole else self.source  # type: ignore[arg-type]
