"""The encode pass's end: each task writes its own rows to its own files."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from feedline._execution import Shared, TaskRunner
from feedline._storage import Location
from feedline._table import cut
from feedline.cache._formats import CacheFormat, get_format
from feedline.cache._layout import Layout, Tensors
from feedline.cache._manifest import StoredFile
from feedline.cache._reading import StoredRows
from feedline.preprocessing import ROW, Census, Encoder, Feature, Staged, submit_encoders
from feedline.split import PART_NAMES


@dataclass(frozen=True)
class Written:
    folder: Location
    cache_format: str
    files: dict[str, list[StoredFile]]
    """By part, in order."""
    census: dict[str, Census]


def write_parts(
    staged: Staged, features: Sequence[Feature], folder: Location, cache_format: str, row_offset: int = 0
) -> Written:
    """Encode every row that is in play. `row_offset` is added to each one's position in its source."""
    rows = staged.blocks.rows
    engine = rows.engine
    layout = Layout.of(features)
    ranges = cut(0, len(rows), layout.task_rows(len(rows), engine.parallelism))
    task = partial(_write_range, engine.share(features), layout, folder, get_format(cache_format), row_offset)
    handles = submit_encoders(staged, features, ranges, task)
    written = engine.run(handles, stage="Encoding", rows=[stop - start for start, stop in ranges])
    return Written(
        folder,
        cache_format,
        {name: [files[name] for files, _ in written if name in files] for name in PART_NAMES},
        {name: Census.merge([censuses[name] for _, censuses in written]) for name in PART_NAMES},
    )


def carry_over(stored: StoredRows, folder: Location, cache_format: str, engine: TaskRunner) -> list[StoredFile]:
    """A part's files, for the new entry in `folder`: shared where they lie, or else copied group by group."""
    if stored.cache_format == cache_format and str(stored.folder.parent.parent) == str(folder.parent.parent):
        home = f"{stored.folder.parent.name}/{stored.folder.name}"
        return [replace(file, folder=file.folder or home) for file in stored.part.files]
    task = partial(_copy_file, engine.share(stored), folder, get_format(cache_format))
    return engine.map(task, range(len(stored.part.files)), stage="Copying")


def _copy_file(shared: Shared[StoredRows], folder: Location, file_format: CacheFormat, number: int) -> StoredFile:
    stored = shared.get()
    part, files = stored.part.files[number].name.partition("-")[0], stored.part.files
    reader, first = stored.reader(), sum(len(file.rows) for file in files[:number])
    groups = [reader.read(first + group) for group in range(len(files[number].rows))]
    return _write_file(folder / f"{part}-0-{number:06}{file_format.suffix}", groups, stored.layout, file_format)


def _write_range(
    features: Shared[Sequence[Feature]],
    layout: Layout,
    folder: Location,
    file_format: CacheFormat,
    row_offset: int,
    encoder: Encoder,
) -> tuple[dict[str, StoredFile], dict[str, Census]]:
    order = np.argsort(encoder.parts, kind="stable")
    tensors = {feature.name: encoder.encode(feature).take(order, axis=0, mode="clip") for feature in features.get()}
    tensors[ROW] = encoder.positions[order] + row_offset
    spans = encoder.row_ids[order] // layout.span_rows

    files = {}
    edges = np.searchsorted(encoder.parts[order], range(len(PART_NAMES) + 1))
    for part, (start, stop) in zip(PART_NAMES, itertools.pairwise(edges), strict=True):
        if start < stop:
            cuts = start + _group_edges(spans[start:stop], layout.group_rows)
            groups = [{name: each[a:b] for name, each in tensors.items()} for a, b in itertools.pairwise(cuts)]
            file = folder / f"{part}-{encoder.rows.start:012}{file_format.suffix}"
            files[part] = _write_file(file, groups, layout, file_format)
    return files, Census.by_part(encoder, features.get())


def _group_edges(spans: np.ndarray, most_rows: int) -> np.ndarray:
    """Cut each span's rows into as few equal groups as will do."""
    bounds = [0, *(np.flatnonzero(np.diff(spans)) + 1).tolist(), len(spans)]
    edges = [0]
    for start, stop in itertools.pairwise(bounds):
        groups = -(-(stop - start) // most_rows)
        edges += [start + (stop - start) * (index + 1) // groups for index in range(groups)]
    return np.array(edges)


def _write_file(file: Location, groups: list[Tensors], layout: Layout, file_format: CacheFormat) -> StoredFile:
    with file.writing() as sink:
        index = file_format.write(sink, groups, layout)
        size = sink.tell()
    rows = [len(group[ROW]) for group in groups]
    return StoredFile(file.name, size, rows, [layout.checksum(group) for group in groups], index)
