"""Examples that all have one length, so that a run of records is a matrix of bytes with a slice for each feature.

Protocol buffers let an integer be written with more bytes than it needs. Here each gets as many as its column's
largest, and so every length and key is the same in every record.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from feedline._storage.tfrecord._examples import Kind
from feedline._storage.tfrecord._framing import (
    FOOTER_BYTES,
    HEADER_BYTES,
    BadRecord,
    check_payloads,
    header,
    masked_crc,
)


@dataclass(frozen=True)
class Slot:
    """One feature of each record: `count` values of `width` bytes. For `Kind.BYTES`, one string of `count` bytes."""

    name: str
    kind: Kind
    count: int
    width: int


def varint_width(values: np.ndarray) -> int:
    """The bytes that the widest of these integers needs."""
    return 10 if values.min(initial=0) < 0 else max(1, -(-int(values.max(initial=0)).bit_length() // 7))


class UniformRecords:
    def __init__(self, slots: Sequence[Slot]) -> None:
        sizes = [slot.count * slot.width for slot in slots]
        entries = [_entry_prefix(slot, size) for slot, size in zip(slots, sizes, strict=True)]
        features_bytes = sum(map(len, entries)) + sum(sizes)
        opening = _opening(1, features_bytes)
        blank = bytearray(header(len(opening) + features_bytes) + opening)
        self._places: dict[Slot, slice] = {}
        for slot, entry, size in zip(slots, entries, sizes, strict=True):
            blank += entry + bytes(size)
            self._places[slot] = slice(len(blank) - size, len(blank))
        self._blank = np.frombuffer(blank + bytes(FOOTER_BYTES), np.uint8)
        self.record_bytes = len(self._blank)

    def encode(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Whole records, from arrays of shape (rows, count)."""
        rows = len(next(iter(columns.values())))
        records = np.tile(self._blank, (rows, 1))
        for slot, place in self._places.items():
            values = columns[slot.name]
            if slot.kind is Kind.INT64:
                _write_varints(values, slot.width, records[:, place])
            else:
                records[:, place].view(_RAW[slot.kind])[:] = values
        starts = np.arange(rows) * self.record_bytes
        checksums = masked_crc(records.ravel(), starts + HEADER_BYTES, starts + self.record_bytes - FOOTER_BYTES)
        records[:, -FOOTER_BYTES:].view("<u4")[:, 0] = checksums
        return records.ravel()

    def decode(self, data: bytes) -> dict[str, np.ndarray]:
        """What `encode` was given, once every checksum has been found right."""
        rows, rest = divmod(len(data), self.record_bytes)
        if rest:
            raise BadRecord("a record is cut short", rows)
        records = np.frombuffer(data, np.uint8).reshape(rows, self.record_bytes)
        if len(wrong := np.nonzero(records[:, :HEADER_BYTES] != self._blank[:HEADER_BYTES])[0]):
            raise BadRecord("a record's length is wrong", wrong[0])
        check_payloads(records.ravel(), np.arange(rows + 1) * self.record_bytes)
        return {
            slot.name: _read_varints(records[:, place], slot.width)
            if slot.kind is Kind.INT64
            else records[:, place].view(_RAW[slot.kind])
            for slot, place in self._places.items()
        }


_RAW = {Kind.FLOAT: "<f4", Kind.BYTES: "u1"}


def _entry_prefix(slot: Slot, size: int) -> bytes:
    """All of an entry in the map of features that comes before its values."""
    prefix = b""
    for number in (1, slot.kind, 2):  # the values, in their list, in the entry's Feature
        prefix = _opening(number, len(prefix) + size) + prefix
    key = slot.name.encode()
    prefix = _opening(1, len(key)) + key + prefix
    return _opening(1, len(prefix) + size) + prefix


def _opening(number: int, length: int) -> bytes:
    """The tag and length of a field that holds `length` bytes."""
    octets = [number << 3 | 2]
    while length > 0x7F:
        octets.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*octets, length])


def _write_varints(values: np.ndarray, width: int, into: np.ndarray) -> None:
    bits = values.astype(np.uint64)
    for place in range(width - 1):
        into[:, place::width] = bits.astype(np.uint8) | 0x80
        bits >>= 7
    into[:, width - 1 :: width] = bits


def _read_varints(octets: np.ndarray, width: int) -> np.ndarray:
    values = octets[:, width - 1 :: width].astype(np.int64)
    for place in reversed(range(width - 1)):
        values <<= 7
        values |= octets[:, place::width] & 0x7F
    return values
