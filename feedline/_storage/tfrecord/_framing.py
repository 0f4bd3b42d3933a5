"""A record on disk: 8 bytes of length, their checksum, the payload, and its checksum."""

import struct

import google_crc32c
import numpy as np

HEADER_BYTES = 12
FOOTER_BYTES = 4

_LENGTH = struct.Struct("<Q")


class BadRecord(ValueError):
    """What is wrong with the record at a position among those that were given."""

    def __init__(self, problem: str, record: int) -> None:
        super().__init__(problem, int(record))
        self.problem, self.record = problem, int(record)

    def __str__(self) -> str:
        return self.problem


def crc32c(data: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Of each `data[start:stop]`."""
    spans = map(data.tobytes().__getitem__, map(slice, starts.tolist(), stops.tolist()))
    return np.fromiter(map(google_crc32c.value, spans), np.uint32, len(starts))


def masked_crc(data: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The checksum that TFRecord stores for each `data[start:stop]`."""
    crc = crc32c(data, starts, stops)
    return (crc >> 15 | crc << 17) + np.uint32(0xA282EAD8)


def header(length: int) -> bytes:
    written = _LENGTH.pack(length)
    return written + masked_crc(np.frombuffer(written, np.uint8), np.array([0]), np.array([8])).astype("<u4").tobytes()


def whole_records(data: bytes, before: int) -> np.ndarray:
    """The edges of the complete records that start before this offset. Each length is checked, the next one's too."""
    edges, position, length_at = [0], 0, _LENGTH.unpack_from
    last = min(before - 1, len(data) - HEADER_BYTES)
    # Only a record's length says where the next one starts, so this one step cannot be done for all at once.
    while position <= last:
        position += HEADER_BYTES + length_at(data, position)[0] + FOOTER_BYTES
        if position > len(data):
            break
        edges.append(position)
    found = np.array(edges)
    starts = found[found <= last]
    _require(_matches(np.frombuffer(data, np.uint8), starts, starts + 8), "the checksum of its length does not match")
    return found


def check_payloads(data: np.ndarray, edges: np.ndarray) -> None:
    _require(_matches(data, edges[:-1] + HEADER_BYTES, edges[1:] - FOOTER_BYTES), "its checksum does not match")


def first_header(data: bytes) -> int | None:
    """The first offset that holds a length and its checksum. It may yet lie inside another record's payload."""
    octets = np.frombuffer(data, np.uint8)
    words = _words(octets)
    starts = np.flatnonzero((words[4:-4] == 0) & (words[8:] != 0))  # a length below 4 GiB
    starts = starts[_matches(octets, starts, starts + 8)]
    return int(starts[0]) if len(starts) else None


def _matches(data: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Whether each span is followed by its checksum."""
    return masked_crc(data, starts, stops) == _words(data)[stops]


def _words(data: np.ndarray) -> np.ndarray:
    """The 32-bit number at each offset."""
    return np.ndarray(max(0, len(data) - 3), "<u4", data, strides=(1,))


def _require(sound: np.ndarray, problem: str) -> None:
    if not sound.all():
        raise BadRecord(problem, int(sound.argmin()))
