"""Reads a byte range of a text file as blocks of whole rows."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass

from feedline.sources import _limits
from feedline.sources._file import File, is_utf8
from feedline.sources._readers._reader import Piece, even_ranges
from feedline.sources._readers._records import Dialect, Records

BLOCK_BYTES = 4 << 20
_HEAD_BYTES = 1 << 20
_OVERSHOOT = 1 << 14
"""Read beyond a range's end, for the rest of its last row."""


@dataclass(frozen=True)
class Text:
    """A text file. Offsets count the bytes of its decompressed UTF-8."""

    file: File
    encoding: str

    @property
    def splittable(self) -> bool:
        return self.file.seekable and is_utf8(self.encoding)

    def read(self, start: int, size: int) -> bytes:
        with self.file.stream(self.encoding, start) as stream:
            return stream.read(size)

    def whole(self) -> str:
        data = self.file.contents(self.encoding)
        self.check_utf8(data, 0)
        return data.decode("utf-8-sig")

    def cut(self, start: int, count: int) -> list[Piece]:
        """Pieces of the bytes from `start` on. All but the first begin wherever they fall."""
        ranges = even_ranges(start, self.file.size, count) if self.splittable else []
        if len(ranges) < 2:
            return [Piece(self.file)]
        return [Piece(self.file, a if a > start else 0, b, guessed=a > start) for a, b in ranges]

    def line_at(self, offset: int) -> int:
        """The number of the line that holds `offset`, as an editor counts. This reads all that lies before it."""
        line, previous = 1, b""
        with self.file.stream(self.encoding) as stream:
            while offset > 0 and (data := stream.read(min(offset, BLOCK_BYTES))):
                line += data.count(b"\n") + data.count(b"\r") - (previous + data).count(b"\r\n")
                offset, previous = offset - len(data), data[-1:]
        return line

    def place(self, offset: int) -> str:
        return f"{self.file}, line {self.line_at(offset)}"

    def check_utf8(self, data: bytes, offset: int, *, final: bool = True) -> None:
        try:
            codecs.getincrementaldecoder("utf-8")().decode(data, final)
        except UnicodeDecodeError as error:
            raise self.file.not_text(self.encoding, self.line_at(offset + error.start)) from None

    def blocks(
        self, piece: Piece, dialect: Dialect, start: int, end: int | None = None, *, small: bool = False
    ) -> Iterator[tuple[int, bytes, Records]]:
        """Each block's offset, its text, and a scan of that text and perhaps of more.

        They cover the rows that begin from `start` up to the piece's stop, and the file is taken to end at `end`.
        """
        offset, stop, carried = start, piece.stop, b""
        with self.file.stream(self.encoding, start) as stream:
            while stop is None or offset < stop:
                size = _HEAD_BYTES if small else BLOCK_BYTES
                if stop is not None:
                    size = min(size, stop - offset + _OVERSHOOT)
                size = max(size, len(carried))
                if end is not None:
                    size = max(0, min(size, end - offset - len(carried)))
                fresh = stream.read(size)
                data = carried + fresh
                if not data:
                    break
                records = Records(data, dialect)
                length = None if stop is None else records.next_end(stop - offset - 1)
                if length is None:
                    length = records.last_end() if 0 < size == len(fresh) else len(data)
                if len(data) > _limits.ROW_BYTES and (records.next_end(0) or len(data)) > _limits.ROW_BYTES:
                    advice = "Look for a quote that is never closed."
                    raise _limits.exceeded(self.place(offset), "the row's size in bytes", _limits.ROW_BYTES, advice)
                if length:
                    yield offset, data[:length], records
                offset, carried = offset + length, data[length:]
        piece.ended = offset

    def guess_start(self, piece: Piece, dialect: Dialect, width: int | None = None) -> int:
        """The likeliest start of the first row at or after the piece's. With `width`, rows of it are looked for."""
        origin, size = piece.start - 1, _OVERSHOOT
        while True:
            window = self.read(origin, size)
            lines = Records(window, Dialect(quote=""))
            first = lines.next_end(0)
            if first is not None or len(window) < size or size > _limits.ROW_BYTES:
                break
            size *= 4
        candidate = first
        for _ in range(16 if width else 0):
            if candidate is None:
                break
            rest = Records(window[candidate:], dialect)
            whole = slice(0, max(len(rest.widths) - 1, 0))
            if not len(rest.strays(len(window), closed=False)) and ((rest.widths == width) | rest.blank)[whole].all():
                return origin + candidate
            candidate = lines.next_end(candidate)
        return origin + (len(window) if first is None else first)


def bom_length(top: bytes) -> int:
    return len(codecs.BOM_UTF8) if top.startswith(codecs.BOM_UTF8) else 0
