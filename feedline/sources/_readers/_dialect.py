"""Detects how delimited text is written, from the top of its first file."""

import re
from dataclasses import dataclass, replace

import numpy as np

from feedline.errors import DataError
from feedline.sources import _limits
from feedline.sources._options import SourceOptions
from feedline.sources._readers._cells import is_figure
from feedline.sources._readers._layout import SAMPLE_ROWS
from feedline.sources._readers._lines import Text, bom_length
from feedline.sources._readers._records import Dialect, Records

SAMPLE_BYTES = 1 << 16
_DELIMITERS = ",\t;|"
_BY_SUFFIX = {".tsv": "\t", ".tab": "\t", ".psv": "|"}
_HINT = re.compile(rb'"?sep=([ -~\t])"?[,;\t]*(?:\r\n?|\n)', re.IGNORECASE)


@dataclass(frozen=True)
class Sample:
    """The top of a file, after any byte-order mark and Excel's `sep=` line."""

    data: bytes
    offset: int
    complete: bool
    hint: str | None

    @classmethod
    def of(cls, text: Text, size: int = SAMPLE_BYTES) -> "Sample":
        while len(top := text.read(0, size)) == size and max(top.count(b"\n"), top.count(b"\r")) < 12:
            if size > _limits.ROW_BYTES:
                if b"\n" in top:
                    break
                raise _limits.exceeded(text.place(0), "the row's size in bytes", _limits.ROW_BYTES)
            size = min(size * 8, _limits.ROW_BYTES + 1)
        # UTF-16 without its mark is valid UTF-8, with a NUL beside each letter.
        if b"\0" in top[:2] or top.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise text.file.not_text(text.encoding)
        text.check_utf8(top, 0, final=len(top) < size)
        offset = bom_length(top)
        hint = _HINT.match(top, offset)
        offset = hint.end() if hint else offset
        return cls(top[offset:], offset, len(top) < size, hint[1].decode() if hint else None)

    def records(self, dialect: Dialect) -> Records:
        """The sample's whole rows."""
        records = Records(self.data, dialect)
        return records if self.complete else Records(self.data[: records.last_end() or None], dialect)


def detect_dialect(text: Text, sample: Sample, options: SourceOptions) -> Dialect:
    if not sample.data.strip():
        raise DataError(f"{text.file} is empty.")
    if delimiter := options.delimiter or sample.hint:
        return _with_quoting(sample, delimiter, options)
    expected = _BY_SUFFIX.get(text.file.suffix, ",")
    marks = [mark for mark in _DELIMITERS if mark.encode() in sample.data and mark != options.quote]
    dialects = [_with_quoting(sample, mark, options) for mark in marks]
    scores = {dialect: _score(sample.records(dialect), expected) for dialect in dialects}
    if scores and (best := max(scores, key=scores.__getitem__)) and scores[best][0]:
        return best
    quoted_names = re.match(rb'"[^"]*" "', sample.data) is not None
    if quoted_names or (text.file.suffix not in (".csv", *_BY_SUFFIX) and b" " in sample.data):
        spaced = _with_quoting(sample, " ", options)
        records = replace(sample, data=re.sub(rb"(?m)^#.*\n", b"", sample.data)).records(spaced)
        # Sentences have spaces too, but not the same number in each line, nor figures between them.
        if quoted_names or (
            _score(records, expected)[0] == 1 and any(map(is_figure, records.fields(len(records.widths) // 2)))
        ):
            return spaced
    # One column: its delimiter is best one that does not occur in it.
    if b"," in sample.data and _are_decimals(sample.records(Dialect())):
        expected = ";"
    return _with_quoting(sample, expected, options)


def _with_quoting(sample: Sample, delimiter: str, options: SourceOptions) -> Dialect:
    quote = '"' if options.quote is None else options.quote
    dialect = Dialect(delimiter, "" if quote == delimiter else quote, options.escape or "", bool(options.skip_spaces))
    if options.skip_spaces is None and delimiter != " " and _is_spaced(sample, replace(dialect, skip_spaces=True)):
        dialect = replace(dialect, skip_spaces=True)
    if options.quote is None and _is_single_quoted(sample, replace(dialect, quote="'")):
        return replace(dialect, quote="'")
    if not _has_strays(sample, dialect):
        return dialect
    if options.escape is None and b'\\"' in sample.data and not _has_strays(sample, replace(dialect, escape="\\")):
        return replace(dialect, escape="\\")
    return replace(dialect, quote="") if may_be_unquoted(sample, dialect, options) else dialect


def may_be_unquoted(sample: Sample, dialect: Dialect, options: SourceOptions) -> bool:
    """Whether a stray quote would show that quotes are plain text here, as they are in many tab-separated files."""
    if options.quote is not None or dialect.delimiter not in "\t|" or not dialect.quote:
        return False
    plain = sample.records(replace(dialect, quote=""))
    widths = plain.widths[~plain.blank]
    widths = widths[np.argmax(widths > 1) :]
    quoted_throughout = 2 * len(sample.records(dialect).edges) > 3 * len(widths) > 0 and sample.data.startswith(b'"')
    return len(set(widths.tolist())) == 1 and not quoted_throughout


def _has_strays(sample: Sample, dialect: Dialect) -> bool:
    return len(Records(sample.data, dialect).strays(len(sample.data), closed=sample.complete)) > 0


def _is_spaced(sample: Sample, dialect: Dialect) -> bool:
    """Whether a space follows each delimiter, as when a person or a format string wrote the rows."""
    if f"{dialect.delimiter} ".encode() not in sample.data:
        return False
    records = sample.records(dialect)
    marks = records.delimiters
    rows = records.row_at(marks)
    if len(records.widths) > 6:
        # A title or a header may have been written another way.
        marks = marks[rows >= min(len(records.widths) // 3, 12)]
    following = np.frombuffer(records.data + b"\n", dtype=np.uint8)[marks + 1]
    following = following[~np.isin(following, list(b"\r\n" + dialect.delimiter.encode()))]
    spaces = following == ord(" ")
    # Writers that know a space would undo a quote leave it out there.
    return bool(2 * spaces.sum() > len(following) and (spaces | (following == ord('"'))).all())


def _is_single_quoted(sample: Sample, dialect: Dialect) -> bool:
    """Whether apostrophes enclose fields: every name in the header, or some field in every row."""
    if dialect.delimiter == "'" or sample.data.count(b"'") < 4 or _has_strays(sample, dialect):
        return False
    records = sample.records(dialect)
    quoted = np.bincount(records.row_at(records.edges[::2]), minlength=len(records.widths))[~records.blank]
    if len(quoted) < 2 or sample.data.startswith(b'"'):
        return False
    return bool(quoted[0] == records.widths[~records.blank][0] or (len(quoted) > 3 and quoted[1:].all()))


def _score(records: Records, expected: str) -> tuple[float, bool, bool, bool, int]:
    """How well a delimiter fits: first by the share of rows that it cuts into the same number of fields."""
    rows = np.flatnonzero(~records.blank)[:SAMPLE_ROWS]
    if records.data.startswith(b"+-"):  # a database shell's box
        rows = rows[[not records.line(row).startswith("+-") for row in rows]]
    widths = records.widths[rows]
    if not (widths > 1).any():
        return 0, False, False, False, 0
    width = int(np.bincount(widths[widths > 1]).argmax())
    # A header may be one field short or long.
    share = float(np.mean(widths == width) + (widths[0] > 1 and abs(widths[0] - width) == 1) * 0.5 / len(rows))
    delimiter = records.dialect.delimiter
    if widths[0] == 1 and _is_one_column(records, rows, width):
        share = 0
    data = np.frombuffer(b" " + records.data + b" ", dtype=np.uint8)
    inside_numbers = all(((data[records.delimiters + side] - ord("0")) < 10).all() for side in (0, 2))
    tidy = not len(records.strays(len(records.data)))
    return share * (1 if tidy else 0.99), not (delimiter == "," and inside_numbers), tidy, delimiter == expected, width


def _is_one_column(records: Records, rows: np.ndarray, width: int) -> bool:
    """Whether a first row of one field is a lone column's header, rather than a title above a table."""
    widths = records.widths[rows]
    table = widths[np.argmax(widths == width) :]
    if np.mean(table == width) < 0.8 or len(table) < 2:
        return True
    if " " in records.fields(rows[0])[0].strip() or rows[1] > rows[0] + 1 or records.data.startswith(b"#"):
        return False
    if records.dialect.delimiter == ",":
        return _are_decimals(records)
    return records.dialect.delimiter != "\t" and not any(map(is_figure, records.fields(rows[-1])))


def _are_decimals(records: Records) -> bool:
    lines = records.data.split()[1:]
    numeric = all(re.fullmatch(rb"-?[\d.]+(,\d+)?", line) for line in lines)
    return numeric and 2 * sum(b"," in line for line in lines) > len(lines)
