"""What a file format provides. A new one is a `Reader` in a file of its own and a line in `_formats.py`."""

import contextlib
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, Self

import pyarrow as pa

from feedline._storage import is_failing_storage
from feedline._support.messages import listed
from feedline.errors import DataError, FeedlineError
from feedline.sources import _limits
from feedline.sources._file import File
from feedline.sources._options import SourceOptions
from feedline.sources._source import Chunk, normalize_name

CHUNK_ROWS = 1 << 18
CHUNK_BYTES = 64 << 20


@dataclass
class Piece:
    """Part of a file, in the reader's own unit: bytes, rows or batches."""

    file: File
    start: int = 0
    stop: int | None = None
    guessed: bool = False
    """Whether `start` is only near a row's start. The reader then moves it, and sets `ended`."""
    ended: int | None = None
    """Where the next row starts, once the piece has been read."""


class Tally:
    """What a read has passed over: how often each thing, and its first instance."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def add(self, what: str, examples: Sequence[str], count: int | None = None) -> None:
        if examples:
            self._counts[what] += count or len(examples)
            self._examples.setdefault(what, examples[0][:80])

    def extend(self, later: "Tally") -> None:
        self._counts += later._counts
        self._examples = later._examples | self._examples

    def notes(self) -> list[str]:
        return [f"{what}: {count:,}, such as {self._examples[what]!r}." for what, count in sorted(self._counts.items())]


@dataclass(frozen=True)
class Request:
    columns: Sequence[str]
    repetitive: Collection[str] = ()
    rows: int | None = None
    """Set when only about this many rows are wanted, so that small reads are best."""
    tally: Tally = field(default_factory=Tally)


class Reader(ABC):
    """Reads the files of one source. It is made once, from the first file, and travels to the workers."""

    revision = 1
    """Part of the cache's key: raise it when the same file would give other rows."""
    numbered = False
    """Whether the header may be a mere comment, so that the columns also answer to `column_0` and so on."""
    untyped: ClassVar[bool] = False
    mixes_types: ClassVar[bool] = False
    """Whether each value has a type of its own, so that its columns come from `table_of`."""
    fills_missing_columns: ClassVar[bool] = False
    """Whether a column that a file lacks is null there, rather than a mistake."""
    surveyed_bytes: ClassVar[int | None] = None
    """For a format whose rows each name their own columns: how much of a file `columns` looks at."""

    def __init__(self, first: File, options: SourceOptions, optional: Collection[str] = ()) -> None:
        self.options = options
        self.notes: list[str] = []

    @abstractmethod
    def columns(self, file: File) -> list[str]:
        """The file's column names, from its top or its footer."""

    @abstractmethod
    def read(self, piece: Piece, request: Request) -> Iterator[Chunk]:
        """The piece's rows, with just the requested columns, in the request's order."""

    def all_columns(self, piece: Piece) -> set[str]:
        """The columns that any row of the piece has. What cannot be read is left for `read` to report."""
        return set(self.columns(piece.file))

    def cut(self, file: File, wanted: int, at_least: int) -> list[Piece]:
        """About `wanted` pieces. `at_least` are needed to occupy the workers, even at some extra cost."""
        return [Piece(file)]

    def with_options(self, **changes: Any) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), options=self.options.model_copy(update=changes))
        return twin

    def after(self, error: Exception) -> "Reader | None":
        """A better reader, if `error` shows that the top of the file misled this one."""
        return None


class WholeFileReader(Reader):
    """A format that is one call to its usual library."""

    _loaded: tuple[File, Chunk] | None = None

    @abstractmethod
    def load(self, file: File) -> Chunk:
        """All the file's rows."""

    def columns(self, file: File) -> list[str]:
        # Learning the names costs the whole parse, so keep it for the read that follows.
        chunk = self._chunk(file)
        self._loaded = self._loaded or (file, chunk)
        return chunk.table.column_names

    def read(self, piece: Piece, request: Request) -> Iterator[Chunk]:
        whole = self._chunk(piece.file)
        table = select(whole.table, piece.file, request.columns, fill=self.fills_missing_columns)
        for start, part in slices(table):
            yield Chunk(part, partial(shifted, whole.locate, start))

    def _chunk(self, file: File) -> Chunk:
        loaded = self._loaded
        return loaded[1] if loaded and loaded[0].key == file.key else self.load(file)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_loaded": None}


def find_columns(file: File, present: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The file's own names for the `wanted` columns, which may differ in case or outer spaces."""
    if present == wanted:
        return list(wanted)
    check_names(file, present)
    exact = set(present)
    own = {normalize_name(name): name for name in exact.difference(wanted)}
    if missing := [name for name in wanted if name not in exact and normalize_name(name) not in own]:
        raise DataError(f"{file} has no column {listed(missing)}, which other files have. It has {listed(present)}.")
    return [name if name in exact else own[normalize_name(name)] for name in wanted]


def select(table: pa.Table, file: File, wanted: Sequence[str], *, fill: bool = False) -> pa.Table:
    if fill:
        present = set(table.column_names)
        for name in (name for name in wanted if name not in present):
            table = table.append_column(name, pa.nulls(len(table)))
        return table.select(list(wanted))
    return renamed(table.select(find_columns(file, table.column_names, wanted)), wanted)


def renamed(table: pa.Table, names: Sequence[str]) -> pa.Table:
    return table.rename_columns(list(names)) if table.schema.names != list(names) else table


def check_names(file: File, names: Sequence[str]) -> None:
    _limits.check_columns(file, len(names))
    for name, count in Counter(names).items():
        if count > 1:
            places = " and ".join(str(place) for place, other in enumerate(names, 1) if other == name)
            raise DataError(
                f"{file}: columns {places} have the same name, {name!r}. Rename one, or give the source option `names`."
            )


def data_columns(file: File, schema: pa.Schema) -> list[str]:
    """A schema's names, less the unnamed index that pandas stores."""
    if any(_depth(kind) > _limits.NESTING for kind in schema.types):
        raise _limits.exceeded(file, "the nesting of a column", _limits.NESTING)
    return [name for name in schema.names if not re.fullmatch(r"__index_level_\d+__|__null_dask_index__", name)]


@contextlib.contextmanager
def explaining_damage(file: File, kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if is_failing_storage(error) or isinstance(error, FeedlineError | MemoryError):
            raise
        raise file.damaged(kind, error) from None


def slices(table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    """Parts no larger than a chunk, each with its first row's position."""
    rows = max(1, min(CHUNK_ROWS, CHUNK_BYTES * len(table) // max(table.nbytes, 1)))
    for start in range(0, len(table), rows):
        yield start, table.slice(start, min(rows, len(table) - start))


def even_ranges(start: int, stop: int, count: int) -> list[tuple[int, int]]:
    return list(pairwise(sorted({start + (stop - start) * step // count for step in range(count + 1)})))


def row_locator(file: File, first_row: int = 0) -> Callable[[int], str]:
    return partial(shifted, partial(_row, file), first_row)


def shifted(locate: Callable[[int], str], by: int, row: int) -> str:
    return locate(int(row) + by)


def _depth(kind: pa.DataType) -> int:
    return max((1 + _depth(kind.field(child).type) for child in range(kind.num_fields)), default=0)


def _row(file: File, row: int) -> str:
    return f"{file}, row {row + 1}"
