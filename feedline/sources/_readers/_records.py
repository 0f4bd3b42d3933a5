"""Finds the rows and fields in a block of text without parsing them, by the rules of Python's `csv` and of Arrow.

A block starts at the start of a row. Every position is a byte offset into it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_LF, _CR, _SPACE, _TAB = b"\n\r \t"
_NOWHERE = np.empty(0, dtype=np.int64)


@dataclass(frozen=True)
class Dialect:
    delimiter: str = ","
    quote: str = '"'
    escape: str = ""
    skip_spaces: bool = False


class Records:
    def __init__(self, data: bytes, dialect: Dialect) -> None:
        self.data = data
        self.dialect = dialect
        self._bytes = np.frombuffer(data, dtype=np.uint8)
        if dialect.escape and dialect.escape.encode() in data:
            self._bytes = self._without_escaped(self._bytes)
        self.edges, self._strays = self._scan_quotes()
        """Where quoted text starts and stops, in turn."""

    def is_quoted(self, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges, positions) % 2 == 1

    def next_end(self, position: int) -> int | None:
        """The offset just after the first line break from `position` on that ends a row."""
        size = 1 << 12
        while position < len(self.data):
            if len(breaks := self._breaks(position, position + size)):
                return int(breaks[0]) + 1
            position, size = position + size, size * 4
        return None

    def last_end(self) -> int:
        """The offset just after the last whole row; 0 if there is none."""
        stop, size = len(self.data), 1 << 12
        while stop > 0:
            if len(breaks := self._breaks(max(stop - size, 0), stop)):
                return int(breaks[-1]) + 1
            stop, size = stop - size, size * 4
        return 0

    def strays(self, stop: int, *, closed: bool = True) -> np.ndarray:
        """The quotes before `stop` that open a field but do not end it. `closed` says that no more text follows."""
        unclosed = self.edges[-1:] if closed and len(self.edges) % 2 else _NOWHERE
        strays = np.concatenate([self._strays, unclosed])
        return strays[strays < stop]

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each row starts and stops, without its line break. Blank lines are rows too."""
        breaks = self._breaks(0, len(self.data))
        paired = (self._bytes[breaks] == _CR) & (self._at(breaks + 1, 0) == _LF)
        second = np.concatenate([[False], paired])[:-1]
        starts = np.concatenate([[0], (breaks + 1 + paired)[~second]])
        stops = np.concatenate([breaks[~second], [len(self.data)]])
        return (starts, stops) if starts[-1] < len(self.data) else (starts[:-1], stops[:-1])

    @cached_property
    def delimiters(self) -> np.ndarray:
        found = np.flatnonzero(self._bytes == ord(self.dialect.delimiter))
        found = found[~self.is_quoted(found)]
        if self.dialect.skip_spaces and self.dialect.delimiter == " ":
            return found[~np.isin(self._at(found - 1, _LF), [_SPACE, _LF, _CR])]
        return found

    @cached_property
    def widths(self) -> np.ndarray:
        """The number of fields in each row."""
        starts, stops = self.bounds
        return np.searchsorted(self.delimiters, stops) - np.searchsorted(self.delimiters, starts) + 1

    @cached_property
    def blank(self) -> np.ndarray:
        """Which rows hold nothing but spaces and delimiters."""
        content = np.ones(256, dtype=bool)
        content[[_LF, _CR, _SPACE, _TAB, 0x1A, ord(self.dialect.delimiter)]] = False
        return ~np.logical_or.reduceat(content[self._bytes], self.bounds[0])

    def row_at(self, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.bounds[0], positions, side="right") - 1

    def fields(self, row: int) -> list[str]:
        """One row's fields, for samples and messages."""
        start, stop = (int(edge[row]) for edge in self.bounds)
        line, dialect = self.data[start:stop], self.dialect
        if not (dialect.skip_spaces or any(mark and mark.encode() in line for mark in (dialect.quote, dialect.escape))):
            return line.decode(errors="replace").split(dialect.delimiter)
        cuts = self.delimiters[slice(*np.searchsorted(self.delimiters, [start, stop]))].tolist()
        starts = [start, *(cut + 1 for cut in cuts)]
        return [self._unquote(self.data[a:b]) for a, b in zip(starts, [*cuts, stop], strict=True)]

    def line(self, row: int) -> str:
        return self.data[self.bounds[0][row] : self.bounds[1][row]].decode(errors="replace")

    def ends_of(self, width: int) -> np.ndarray:
        """Where each row's first `width` fields end."""
        starts, stops = self.bounds
        ends, longer = stops.copy(), self.widths > width
        ends[longer] = self.delimiters[np.searchsorted(self.delimiters, starts[longer]) + width - 1]
        return ends

    def are_blank(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Which of these spans hold nothing but spaces, delimiters and empty quotes."""
        marks = (self.dialect.delimiter + self.dialect.quote + " \t").encode()
        content = np.concatenate([[0], np.cumsum(~np.isin(self._bytes, list(marks)), dtype=np.int32)])
        return content[stops] == content[starts]

    def keeping(self, rows: np.ndarray, width: int) -> bytes:
        """The text of the rows that a mask marks, cut to `width` fields."""
        starts, stops = self.bounds
        ends = self.ends_of(width)
        lengths = np.stack([ends - starts, stops - ends, np.append(starts[1:], len(self.data)) - stops], axis=1)
        kept = np.stack([rows, np.zeros_like(rows), rows], axis=1)
        return np.frombuffer(self.data, dtype=np.uint8)[np.repeat(kept.ravel(), lengths.ravel())].tobytes()

    def unpadded(self) -> bytes:
        """The text without the spaces that start a field, which Arrow would keep."""
        spaces = np.flatnonzero(self._bytes == _SPACE)
        if not len(spaces):
            return self.data
        firsts, lengths = _runs(spaces)
        padding = self._is_boundary(self._at(firsts - 1, _LF)) & ~self.is_quoted(firsts)
        drop = np.repeat(padding, lengths)
        if self.dialect.delimiter == " ":
            drop = np.repeat(~self.is_quoted(firsts), lengths) & ~np.isin(spaces, self.delimiters)
        return np.delete(np.frombuffer(self.data, dtype=np.uint8), spaces[drop]).tobytes()

    def _scan_quotes(self) -> tuple[np.ndarray, np.ndarray]:
        quote = self.dialect.quote.encode()
        if not quote or quote not in self.data or not len(quotes := np.flatnonzero(self._bytes == quote[0])):
            return _NOWHERE, _NOWHERE
        if self._pair_up(quotes):
            return quotes, _NOWHERE
        # A run of quotes with an even length changes nothing. An odd one ends quoted text wherever it is, and
        # begins it only at the start of a field. So the state is the parity of such runs since the last other one.
        firsts, lengths = _runs(quotes)
        odd = (lengths & 1).astype(bool)
        leading = self._is_boundary(self._beyond_spaces(firsts - 1, -1, self.dialect.skip_spaces))
        toggles = np.cumsum(odd & leading)
        after = ((toggles - np.maximum.accumulate(np.where(odd & ~leading, toggles, 0))) & 1).astype(bool)
        before = np.concatenate([[False], after[:-1]])
        edges = firsts[before != after]
        closing = np.flatnonzero(np.where(before, odd, leading & ~odd))
        untidy = closing[~self._is_boundary(self._beyond_spaces((firsts + lengths)[closing], 1, True))]
        openers = firsts[untidy]
        openers[before[untidy]] = edges[np.searchsorted(edges, openers[before[untidy]]) - 1]
        return edges, openers

    def _pair_up(self, quotes: np.ndarray) -> bool:
        """Whether the quotes simply open and close in turn, as they do in well-formed text."""
        neighbours = (self._at(quotes[::2] - 1, _LF), self._at(quotes[1::2] + 1, _LF))
        return all((self._is_boundary(found) | (found == ord(self.dialect.quote))).all() for found in neighbours)

    def _beyond_spaces(self, positions: np.ndarray, step: int, skip: bool) -> np.ndarray:
        """The byte at each position, or the nearest other than a space if `skip`."""
        found = self._at(positions, _LF)
        if skip and self.dialect.delimiter != " " and (padded := found == _SPACE).any():
            firsts, lengths = _runs(np.flatnonzero(self._bytes == _SPACE))
            run = np.searchsorted(firsts, positions[padded], side="right") - 1
            found[padded] = self._at(firsts[run] + (lengths[run] if step > 0 else -1), _LF)
        return found

    def _is_boundary(self, found: np.ndarray) -> np.ndarray:
        return (found == ord(self.dialect.delimiter)) | (found == _LF) | (found == _CR)

    def _at(self, positions: np.ndarray, outside: int) -> np.ndarray:
        """The bytes at ascending positions, of which the first or the last may lie just outside the block."""
        found = self._bytes.take(positions, mode="clip")
        if len(positions) and positions[0] < 0:
            found[0] = outside
        if len(positions) and positions[-1] >= len(self.data):
            found[-1] = outside
        return found

    def _breaks(self, start: int, stop: int) -> np.ndarray:
        window = self._bytes[start:stop]
        found = np.flatnonzero((window == _LF) | (window == _CR)) + start
        return found[~self.is_quoted(found)]

    def _without_escaped(self, data: np.ndarray) -> np.ndarray:
        firsts, lengths = _runs(np.flatnonzero(data == ord(self.dialect.escape)))
        escaped = (firsts + lengths)[lengths % 2 == 1]
        data = data.copy()
        data[escaped[escaped < len(data)]] = 0x80
        return data

    def _unquote(self, raw: bytes) -> str:
        quote, escape = self.dialect.quote, self.dialect.escape
        text = raw.decode(errors="replace")
        text = text.lstrip(" ") if self.dialect.skip_spaces else text
        if quote and text.startswith(quote) and text[1:].rstrip(" ").endswith(quote):
            text = text.rstrip(" ")[1:-1]
            return text.replace((escape or quote) + quote, quote)
        return text


def _runs(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first position and the length of each run of consecutive positions."""
    starts = np.flatnonzero(np.diff(positions, prepend=-2) != 1)
    return positions[starts], np.diff(starts, append=len(positions))
