"""Parses any `tf.train.Example` records into Arrow lists: keys in any order, or missing; lists packed or not.

Example { Features features = 1 }          Features { repeated Entry feature = 1 }
Entry { string key = 1; Feature value = 2 }    Feature { oneof { BytesList = 1; FloatList = 2; Int64List = 3 } }
Each of the three lists is { repeated value = 1 }.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from feedline._storage.tfrecord._framing import FOOTER_BYTES, HEADER_BYTES, BadRecord

_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5
_LONGEST_VARINT = 10
_NO_EXAMPLE = "it is no tf.train.Example"


class Kind(enum.IntEnum):
    """By field number in a Feature."""

    BYTES = 1
    FLOAT = 2
    INT64 = 3


@dataclass(frozen=True)
class _Fields:
    """Protocol buffer fields, in the order in which they lie in the data."""

    record: np.ndarray
    parent: np.ndarray
    """The position of the enclosing message among those that were parsed."""
    tag: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    def __len__(self) -> int:
        return len(self.record)

    def __getitem__(self, which: np.ndarray) -> _Fields:
        return _Fields(*(each.take(which) for each in vars(self).values()))

    def where(self, chosen: np.ndarray) -> _Fields:
        return self if chosen.all() else self[np.flatnonzero(chosen)]

    def numbered(self, number: int) -> _Fields:
        return self.where(self.tag == (number << 3 | _DELIMITED))

    def require(self, sound: np.ndarray, problem: str = _NO_EXAMPLE) -> None:
        if not sound.all():
            raise BadRecord(problem, self.record[sound.argmin()])


class Examples:
    """The records between these edges. A feature's values are parsed only when they are asked for."""

    def __init__(self, data: np.ndarray, edges: np.ndarray) -> None:
        self._data = np.concatenate([data[: edges[-1]], np.zeros(2 * _LONGEST_VARINT, np.uint8)])
        self._count = len(edges) - 1
        each = np.arange(self._count)
        top = self._inside(_Fields(each, each, each, edges[:-1] + HEADER_BYTES, edges[1:] - FOOTER_BYTES))
        top.require(top.tag != (2 << 3 | _DELIMITED), "it is a SequenceExample, and only Example records can be read")
        top.require(top.tag == (1 << 3 | _DELIMITED))
        entries = self._inside(top).numbered(1)
        parts = self._inside(entries)
        keys, self._features = parts.numbered(1), parts.numbered(2)
        encoded = self._strings(keys).dictionary_encode()
        try:
            self.names: list[str] = encoded.dictionary.cast(pa.large_string()).to_pylist()
        except pa.ArrowInvalid:
            raise BadRecord(_NO_EXAMPLE, keys.record[0]) from None
        code_of_entry = np.full(len(entries), -1, np.min_scalar_type(-len(self.names) - 1))
        code_of_entry[keys.parent] = encoded.indices.to_numpy()
        codes = code_of_entry[self._features.parent]
        order = np.argsort(codes, kind="stable")
        groups = np.split(order, np.searchsorted(codes[order], np.arange(len(self.names))))[1:]
        self._places = dict(zip(self.names, groups, strict=True))

    def __len__(self) -> int:
        return self._count

    def column(self, name: str) -> pa.Array:
        """A list for each record, null where it lacks the feature. If all do, the type is null too."""
        features = self._features[self._places.get(name, np.zeros(0, np.int64))]
        features = features.where(np.diff(features.record, append=-1) != 0)  # of a repeated key, the last counts
        lists = self._inside(features)
        if not len(lists):
            return pa.nulls(self._count)
        lists.require(np.isin(lists.tag, [kind << 3 | _DELIMITED for kind in Kind]))
        lists.require(lists.tag == lists.tag[0], f"the feature {name!r} has another type than in the record before")
        runs = self._inside(lists)
        values, counts = self._values(Kind(lists.tag[0] >> 3), runs)
        lengths = np.bincount(runs.record, counts, self._count).astype(np.int32)
        absent = np.bincount(lists.record, minlength=self._count) == 0
        return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)), values, mask=pa.array(absent))

    def _values(self, kind: Kind, runs: _Fields) -> tuple[pa.Array, np.ndarray]:
        """All the values, and how many each run has. Joined up, values that are not packed look as if they were."""
        alone = {Kind.BYTES: _DELIMITED, Kind.FLOAT: _FIXED_32, Kind.INT64: _VARINT}[kind]
        runs.require((runs.tag == (1 << 3 | _DELIMITED)) | (runs.tag == (1 << 3 | alone)))
        strings, sizes = self._strings(runs), runs.stop - runs.start
        if kind is Kind.BYTES:
            return strings.cast(pa.binary()), np.ones(len(runs))
        octets = np.frombuffer(strings.buffers()[2] or b"", np.uint8, sizes.sum())
        if kind is Kind.FLOAT:
            runs.require(sizes % 4 == 0)
            return pa.array(octets.view("<f4")), sizes // 4
        runs.require((sizes == 0) | (self._data[runs.stop - 1] < 0x80))
        stops = np.flatnonzero(octets < 0x80) + 1
        values, _ = _varints(octets, np.append(0, stops)[:-1])
        return pa.array(values), np.diff(np.searchsorted(stops, np.cumsum(sizes), side="right"), prepend=0)

    def _inside(self, messages: _Fields) -> _Fields:
        """The fields of all these messages: every first one, then every second one, and so on."""
        parents = np.flatnonzero(messages.start < messages.stop)
        positions = messages.start[parents]
        rounds = []
        while True:
            tags, after_tag = _varints(self._data, positions)
            numbers, after_number = _varints(self._data, after_tag)
            wires, ends = tags & 7, messages.stop[parents]
            starts, stops = after_number, after_number + numbers
            if (wires != _DELIMITED).any():
                starts = np.where(wires == _DELIMITED, after_number, after_tag)
                known = [wires == wire for wire in (_DELIMITED, _VARINT, _FIXED_32, _FIXED_64)]
                stops = np.select(known, [stops, after_number, after_tag + 4, after_tag + 8], -1)
            if not (sound := (starts <= stops) & (stops <= ends)).all():
                raise BadRecord(_NO_EXAMPLE, messages.record[parents[sound.argmin()]])
            rounds.append((parents, tags, starts, stops))
            if not (more := stops < ends).any():
                break
            parents, positions = (parents, stops) if more.all() else (parents[more], stops[more])
        parents, tags, starts, stops = _in_order(rounds)
        return _Fields(messages.record[parents], parents, tags, starts, stops)

    def _strings(self, fields: _Fields) -> pa.Array:
        """The fields' bytes: every other string of an array that also has the gaps between them."""
        offsets = np.append(0, np.column_stack([fields.start, fields.stop]))
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self._data)]
        with_gaps = pa.Array.from_buffers(pa.large_binary(), 2 * len(fields), buffers)
        return with_gaps.take(np.arange(1, 2 * len(fields), 2))


def _in_order(rounds: Sequence[Sequence[np.ndarray]]) -> Sequence[np.ndarray]:
    """Join the rounds' arrays, sorted by the first of them."""
    if len(rounds) == 1:
        return rounds[0]
    if len(rounds[0][0]) == len(rounds[-1][0]):  # Every message has as many fields, as is usual.
        return [np.column_stack(arrays).ravel() for arrays in zip(*rounds, strict=True)]
    joined = [np.concatenate(arrays) for arrays in zip(*rounds, strict=True)]
    order = np.argsort(joined[0], kind="stable")
    return [array[order] for array in joined]


def _varints(data: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The integer at each position, and the position after it."""
    octets = data.take(positions)
    values, after = (octets & 0x7F).astype(np.int64), positions + 1
    going = np.flatnonzero(octets > 0x7F)
    for place in range(1, _LONGEST_VARINT):
        if not len(going):
            break
        octets = data[after[going]]
        values[going] |= (octets & 0x7F).astype(np.int64) << 7 * place
        after[going] += 1
        going = going[octets > 0x7F]
    return values, after
