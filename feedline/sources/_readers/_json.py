"""JSON Lines, cut at any byte, and JSON documents, read whole."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from feedline._table import bare_rows, null_where, table_of
from feedline.errors import DataError
from feedline.sources import _limits
from feedline.sources._fields import JSON_DECODER
from feedline.sources._file import File
from feedline.sources._options import SourceOptions
from feedline.sources._readers._lines import Text, bom_length
from feedline.sources._readers._reader import Piece, Request, Tally, WholeFileReader, row_locator, select
from feedline.sources._readers._records import Dialect, Records
from feedline.sources._readers._remarks import REMARKS_NOTE, is_stock_remark
from feedline.sources._source import Chunk

_LINES = Dialect(delimiter=" ", quote="")
_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"')
_KEY = re.compile(rb'("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?')
_SAMPLED_LINES = 32
_SAMPLED_BYTES = 1 << 10
_SPACE = re.compile(r"\s*")

_Errors = list[tuple[int, partial[DataError]]]


class JsonReader(WholeFileReader):
    revision = 2
    mixes_types = True
    fills_missing_columns = True
    surveyed_bytes = 8 << 20

    def __init__(self, first: File, options: SourceOptions, optional: Collection[str] = ()) -> None:
        super().__init__(first, options, optional)
        self._text_keys: dict[str, pa.DataType] = {}

    def columns(self, file: File) -> list[str]:
        text = Text(file, self.options.encoding)
        if not _has_lines(text):
            return super().columns(file)
        names: dict[str, None] = {}
        for offset, data, _ in text.blocks(Piece(file, 0, self.surveyed_bytes), _LINES, bom_length(text.read(0, 3))):
            table, _, errors = _parse_lines(text, offset, data, {}, Tally())
            if errors and not len(table) and not names:
                raise errors[0][1]()
            names |= dict.fromkeys(table.column_names)
            self._text_keys |= {field.name: field.type for field in table.schema if field.type == pa.string()}
        return list(names)

    def all_columns(self, piece: Piece) -> set[str]:
        text = Text(piece.file, self.options.encoding)
        if not piece.start and not _has_lines(text):
            return super().all_columns(piece)
        return {name for _, table, _, _ in self._blocks(text, piece, Request([])) for name in table.column_names}

    def cut(self, file: File, wanted: int, at_least: int) -> list[Piece]:
        text = Text(file, self.options.encoding)
        return text.cut(0, wanted) if _has_lines(text) else [Piece(file)]

    def read(self, piece: Piece, request: Request) -> Iterator[Chunk]:
        text = Text(piece.file, self.options.encoding)
        if not piece.start and not _has_lines(text):
            yield from super().read(piece, request)
            return
        for offset, table, starts, errors in self._blocks(text, piece, request):
            fatal = errors and self.options.on_bad_rows == "error"
            if fatal:
                table = table.slice(0, int(np.searchsorted(starts, errors[0][0])))
            if len(table) or (errors and not fatal):
                table = select(table, piece.file, request.columns, fill=True)
                yield Chunk(table, partial(_locate, text, offset + starts), 0 if fatal else len(errors))
            if fatal:
                raise errors[0][1]()

    def _blocks(
        self, text: Text, piece: Piece, request: Request
    ) -> Iterator[tuple[int, pa.Table, np.ndarray, _Errors]]:
        """Each block's offset, and what `_parse_lines` makes of it."""
        if piece.guessed:
            piece.start = text.guess_start(piece, _LINES)
        small, tally = bool(request.rows), None if self.options.keep_remarks else request.tally
        for offset, data, _ in text.blocks(piece, _LINES, piece.start or bom_length(text.read(0, 3)), small=small):
            yield offset, *_parse_lines(text, offset, data, self._text_keys, tally)

    def load(self, file: File) -> Chunk:
        text = Text(file, self.options.encoding)
        document, values, position = text.whole(), [], 0
        if _nesting(document.encode()) > _limits.NESTING + 2:
            raise _limits.exceeded(file, "the nesting of lists and objects", _limits.NESTING)
        try:
            while (position := _SPACE.match(document, position).end()) < len(document):  # type: ignore[union-attr]
                value, position = JSON_DECODER.raw_decode(document, position)
                values.append(value)
        except json.JSONDecodeError as error:
            raise DataError(
                f"{file}, line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}."
            ) from None
        return Chunk(_document_table(file, values[0] if len(values) == 1 else values), row_locator(file))


def _has_lines(text: Text) -> bool:
    """Whether each line is a record, rather than a part of one document."""
    top = text.read(0, 1 << 12)
    top = top[bom_length(top) :].lstrip()
    if top.startswith(b"[") or re.match(rb"\{\s*[\r\n]", top):
        return False
    if text.file.suffix in (".jsonl", ".ndjson"):
        return True
    size = 1 << 12
    while len(top := text.read(0, size)) == size and not re.search(rb"\S\s*[\r\n]\s*\S", top):
        if size > _limits.ROW_BYTES:
            return False
        size *= 16
    return re.match(rb"\s*\{[^\r\n]*\}\s*[\r\n]\s*\{", top[bom_length(top) :]) is not None


def _parse_lines(
    text: Text, offset: int, data: bytes, text_keys: dict[str, pa.DataType], tally: Tally | None
) -> tuple[pa.Table, np.ndarray, _Errors]:
    """The block's records, where each one starts, and where each malformed line does, with its error's maker.

    Remarks go into the `tally`. Without one, they are malformed.
    """
    if not data.isascii():
        text.check_utf8(data, offset)
    starts, stops = Records(data, _LINES).bounds
    starts, stops = starts[stops > starts], stops[stops > starts]
    raw = np.frombuffer(data, dtype=np.uint8)
    openers = np.flatnonzero((raw == ord("{")) | (raw == ord("[")))
    for row in np.flatnonzero(np.searchsorted(openers, stops) - np.searchsorted(openers, starts) > _limits.NESTING):
        if _nesting(data[starts[row] : stops[row]]) > _limits.NESTING:
            place = text.place(offset + int(starts[row]))
            raise _limits.exceeded(place, "the nesting of lists and objects", _limits.NESTING)
    _check_keys(text.file, data, starts, stops)
    if len(starts) and (raw[starts] == ord("{")).all():
        table = _parse_with_arrow(data, text_keys, int((stops - starts).max()))
        if table is not None and len(table) == len(starts):
            return table, starts, []

    records, kept, errors = [], [], []
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        # Files that have been joined bring their byte-order marks.
        if not (line := data[start:stop].removeprefix(codecs.BOM_UTF8).strip()):
            continue
        if tally and _is_remark(line):
            tally.add(REMARKS_NOTE, [line.decode()])
            continue
        try:
            record, cause = JSON_DECODER.decode(line.decode()), "is not a JSON object"
        except ValueError as error:
            record, cause = None, f"is not valid JSON ({getattr(error, 'msg', error)})"
        if isinstance(record, dict):
            records.append(record)
            kept.append(start)
        else:
            errors.append((start, partial(_malformed, text, offset + start, line[:80], cause)))
    return _records_table(text.file, records), np.array(kept, dtype=np.int64), errors


def _is_remark(line: bytes) -> bool:
    """A comment or a row count. A record that has been commented out is no record either."""
    return line.startswith((b"#", b"//", b"```")) or (b"{" not in line and is_stock_remark([line.decode()]))


def _parse_with_arrow(data: bytes, text_keys: dict[str, pa.DataType], longest: int) -> pa.Table | None:
    """None where Arrow cannot give every value exactly: mixed types, huge integers or a malformed line."""

    def parse(schema: pa.Schema) -> pa.Table:
        return pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=max(1 << 20, 2 * longest)),
            pyarrow.json.ParseOptions(explicit_schema=schema),
        )

    try:
        table = parse(pa.schema(text_keys))
        # Arrow takes text that looks like a time for one, and loses its offset and its spelling.
        schema = pa.schema(_with_text_for_times(pa.struct(table.schema)))
        table = table if schema == table.schema else parse(schema)
        table.validate()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    for place, field in enumerate(table.schema):
        column = table[place]
        if field.type == pa.float64():
            if not pc.all(finite := pc.is_finite(column)).as_py():
                table = table.set_column(place, field, column := null_where(column, pc.invert(finite)))
            if (pc.max(pc.abs(column)).as_py() or 0) >= 2**53:
                return None
        elif field.type.num_fields and not all(map(_holds_exactly, column.chunks)):
            return None
    return table


def _holds_exactly(values: pa.Array) -> bool:
    """Whether no float inside is NaN, infinite, or perhaps a rounded integer."""
    if pa.types.is_struct(values.type):
        return all(map(_holds_exactly, values.flatten()))
    if pa.types.is_list(values.type):
        return _holds_exactly(values.flatten())
    return values.type != pa.float64() or pc.all(pc.less(pc.abs(values), 2.0**53)).as_py() is not False


def _check_keys(file: File, data: bytes, starts: np.ndarray, stops: np.ndarray) -> None:
    """Count a block's keys before it is parsed, if its longest line and a few others suggest very many."""
    if len(starts) * len(data) < _limits.SPARSE_CELLS:
        return
    rows = range(0, len(starts), len(starts) // _SAMPLED_LINES + 1)
    longest = int((stops - starts).argmax())
    sampled = Counter(key for row in rows for key in _keys(data[starts[row] : stops[row]][:_SAMPLED_BYTES]))
    if (
        2 * list(sampled.values()).count(1) > len(rows)
        or data.count(b":", starts[longest], stops[longest]) > 2 * len(sampled) + 1000
    ):
        keys = _keys(data)
        _limits.check_sparsity(file, len(starts), len(set(keys)), len(keys))


def _keys(data: bytes) -> list[bytes]:
    return [key for key, colon in _KEY.findall(data) if colon]


def _with_text_for_times(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_with_text_for_times(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_with_text_for_times(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _nesting(data: bytes) -> int:
    raw = np.frombuffer(_STRING.sub(b"", data), dtype=np.uint8)
    brackets = raw[np.isin(raw, list(b"[]{}"))]
    return int(np.cumsum(np.where(np.isin(brackets, list(b"[{")), 1, -1)).max(initial=0))


def _document_table(file: File, document: Any) -> pa.Table:
    """A list of records, alone or under one key, or any layout that pandas writes."""
    if isinstance(document, dict) and document:
        members = list(document.values())
        if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
            names = list(map(str, document["columns"]))
            if all(isinstance(row, list) and len(row) == len(names) for row in document["data"]):
                return _records_table(file, [dict(zip(names, row, strict=True)) for row in document["data"]])
        if all(isinstance(member, dict) for member in members):
            by_row = all(map(str.isdigit, document)) and not all(map(str.isdigit, members[0]))
            keys = dict.fromkeys(key for member in members for key in member)
            turned = ({name: column.get(key) for name, column in document.items()} for key in keys)
            return _records_table(file, members if by_row else list(turned))
        tables = [member for member in members if isinstance(member, list) and member and isinstance(member[0], dict)]
        if len(tables) > 1:
            raise DataError(f"{file} holds several lists of records. Save the one that you want in a file of its own.")
        if not tables and all(isinstance(member, list) and len(member) == len(members[0]) for member in members):
            return table_of(document, members)
        document = tables[0] if tables else [document]
    if not document:
        raise DataError(f"{file} is empty: it has no records.")
    if not isinstance(document, list) or not all(isinstance(record, dict) for record in document):
        raise DataError(f'{file} is no table: it should be a list of objects, like [{{"age": 31}}, {{"age": 45}}].')
    return _records_table(file, document)


def _records_table(file: File, records: Sequence[dict[str, Any]]) -> pa.Table:
    names = dict.fromkeys(key for record in records for key in record)
    _limits.check_sparsity(file, len(records), len(names), sum(map(len, records)))
    if not names:
        return bare_rows(len(records))
    try:
        return table_of(names, ([record.get(name) for record in records] for name in names))
    except UnicodeEncodeError as error:
        raise DataError(f"{file}: {error.object[:80]!r} holds half of a surrogate pair, which is no text.") from None


def _malformed(text: Text, offset: int, line: bytes, cause: str) -> DataError:
    return DataError(
        f"{text.place(offset)}: {line.decode(errors='replace')!r} {cause}. "
        "Mend the line, or set the source option `on_bad_rows` to drop."
    )


def _locate(text: Text, offsets: np.ndarray, row: int) -> str:
    return text.place(int(offsets[row]))
