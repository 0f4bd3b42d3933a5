"""Statistics of part of a column that merge exactly, so that no partitioning or merge order changes the result."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._support.arrays import filled, present, take
from feedline._support.hashing import hash_text


class Summary(ABC):
    """Made by an `of` class method from some values; `merge` must not depend on order or grouping."""

    @classmethod
    @abstractmethod
    def merge(cls, parts: Sequence[Self]) -> Self: ...

    def scatter(self, buckets: int) -> list[Self] | None:
        """Divide a summary that grows with the data by key, so that no process has to merge all of it."""
        return None

    def trim(self) -> Self:
        """Drop what cannot matter. Called only once every row of these keys has been merged in."""
        return self


def merged(parts: Sequence[Any]) -> Any:
    """Merge summaries of one kind."""
    return parts[0] if len(parts) == 1 else type(parts[0]).merge(parts)


@dataclass(frozen=True)
class Several(Summary):
    """Summaries computed in one pass."""

    parts: tuple[Any, ...]

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        return cls(tuple(merged(column) for column in zip(*(part.parts for part in parts), strict=True)))

    def trim(self) -> Self:
        return type(self)(tuple(part.trim() for part in self.parts))


def _numbers(values: pa.Array | pa.ChunkedArray | np.ndarray) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return values.reshape(-1)
    first, *others = map(present, _chunks(values))
    return np.concatenate([first, *others]) if others else first


def _chunks(values: pa.Array | pa.ChunkedArray) -> list[pa.Array]:
    return (values.chunks or [pa.array([], values.type)]) if isinstance(values, pa.ChunkedArray) else [values]


@dataclass(frozen=True)
class Extent(Summary):
    """The least and greatest value; None without values."""

    min: Any = None
    max: Any = None

    @classmethod
    def of(cls, values: pa.Array | pa.ChunkedArray | np.ndarray) -> Self:
        numbers = _numbers(values)
        return cls(numbers.min().item(), numbers.max().item()) if len(numbers) else cls()

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        known = [part for part in parts if part.min is not None]
        return cls(min(part.min for part in known), max(part.max for part in known)) if known else cls()


@dataclass(frozen=True)
class Moments(Summary):
    """Count, mean, deviation and extent of the finite values.

    A block is summed in float64 around its own mean, which survives a large offset. From there on the sums are
    exact fractions, so the result depends on where blocks begin and on nothing else.
    """

    count: int = 0
    missing: int = 0
    infinite: int = 0
    total: Fraction = Fraction(0)
    squares: Fraction = Fraction(0)
    extent: Extent = Extent()

    @classmethod
    def of(cls, values: pa.Array | pa.ChunkedArray | np.ndarray) -> Self:
        rows = values.size if isinstance(values, np.ndarray) else len(values)
        numbers = _numbers(values).astype(np.float64, copy=False)
        extent, infinite = Extent.of(numbers), 0
        if len(numbers) and not math.isfinite(extent.max - extent.min):
            infinite = int(np.isinf(numbers).sum())
            numbers = numbers[np.isfinite(numbers)]
            extent = Extent.of(numbers)
        count = len(numbers)
        if not count:
            return cls(0, rows - infinite, infinite)

        # Squares of extreme values would overflow or vanish; a power of two rescales them without rounding.
        exponent = math.frexp(max(-extent.min, extent.max))[1]
        exponent = exponent if abs(exponent) > 300 else 0
        if exponent:
            numbers = np.ldexp(numbers, -exponent)
        centre = numbers.sum() / count
        offsets = numbers - centre
        shift, first = Fraction(centre), Fraction(offsets.sum())
        second = Fraction(np.square(offsets, out=offsets).sum())
        scale = Fraction(2) ** exponent
        return cls(
            count,
            rows - count - infinite,
            infinite,
            total=(count * shift + first) * scale,
            squares=(second + shift * (2 * first + count * shift)) * scale**2,
            extent=Extent(extent.min + 0.0, extent.max + 0.0),  # adding zero turns -0.0 into 0.0
        )

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        return cls(
            sum(part.count for part in parts),
            sum(part.missing for part in parts),
            sum(part.infinite for part in parts),
            sum((part.total for part in parts), Fraction(0)),
            sum((part.squares for part in parts), Fraction(0)),
            Extent.merge([part.extent for part in parts]),
        )

    @property
    def mean(self) -> float:
        return float(self.total / self.count) if self.count else 0.0

    @property
    def std(self) -> float:
        """The sample deviation; 0 for a constant or fewer than two values."""
        if self.extent.min == self.extent.max:
            return 0.0
        size = Fraction(2) ** (math.frexp(max(-self.extent.min, self.extent.max))[1] - 1)
        variance = (self.squares - self.total**2 / self.count) / (self.count - 1)
        return math.sqrt(max(float(variance / size**2), 0)) * float(size)


@dataclass(frozen=True)
class Counts(Summary):
    """How often each value occurs.

    Hashing values is the cost here, so `merge` only collects terms, and joins them when they have piled up.
    """

    terms: tuple[tuple[pa.Array, np.ndarray], ...]
    """Pairs of values and counts. A value may stand in several."""
    missing: int = 0
    total: int = 0
    """The values counted, those that `trim` dropped included."""
    limit: int | None = None
    """How many of the most common values will be asked for."""
    ranked: bool = False
    """Whether there is one term, already as `most_common` gives it."""

    _LOOSE_VALUES = 1 << 15

    @classmethod
    def of(cls, values: pa.Array | pa.ChunkedArray | np.ndarray, limit: int | None = None) -> Self:
        if isinstance(values, np.ndarray):
            values = pa.array(values)
        return cls(tuple(map(_count, _chunks(values))), values.null_count, len(values) - values.null_count, limit)

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        terms = tuple(term for part in parts for term in part.terms)
        counts = cls(terms, sum(part.missing for part in parts), sum(part.total for part in parts), parts[0].limit)
        sizes = [len(values) for values, _ in terms]
        piled_up = len(terms) > 64 or sum(sizes) > max(cls._LOOSE_VALUES, 3 * max(sizes))
        return counts._with(counts._joined()) if piled_up else counts

    def scatter(self, buckets: int) -> list[Self] | None:
        values, counts = self._joined()
        homes = hash_text(values.cast(pa.large_string())) % np.uint64(buckets)
        shares = [(values.filter(homes == bucket), counts[homes == bucket]) for bucket in range(buckets)]
        return [self._with(shares[0]), *(type(self)((share,), limit=self.limit) for share in shares[1:])]

    def trim(self) -> Self:
        return self._with(self._joined()) if self.limit is None else self._with(self.most_common(), ranked=True)

    def most_common(self, limit: int | None = None) -> tuple[pa.Array, np.ndarray]:
        """Values and their counts, by falling count and then by value."""
        values, counts = self._joined()
        limit = self.limit if limit is None else limit
        if self.ranked:
            return values[:limit], counts[:limit]
        if limit is not None and 0 < limit < len(counts):
            contenders = counts >= np.partition(counts, -limit)[-limit]
            values, counts = values.filter(contenders), counts[contenders]
        table = pa.table({"count": counts, "value": values})
        order = pc.sort_indices(table, [("count", "descending"), ("value", "ascending")])[:limit]
        return values.take(order), counts[order.to_numpy()]

    def by_value(self) -> tuple[pa.Array, np.ndarray]:
        """Values in ascending order, and their counts."""
        values, counts = self._joined()
        order = pc.sort_indices(values)
        return values.take(order), counts[order.to_numpy()]

    def _with(self, term: tuple[pa.Array, np.ndarray], *, ranked: bool = False) -> Self:
        return type(self)((term,), self.missing, self.total, self.limit, ranked)

    def _joined(self) -> tuple[pa.Array, np.ndarray]:
        if self.ranked:
            return self.terms[0]
        # Even one term is joined: an Arrow dictionary may hold a value twice.
        codes = pa.concat_arrays([values for values, _ in self.terms]).dictionary_encode()
        weights = np.concatenate([counts for _, counts in self.terms])
        counts = np.bincount(codes.indices.to_numpy(), weights, len(codes.dictionary))
        return codes.dictionary, counts.astype(np.int64)


def _count(values: pa.Array) -> tuple[pa.Array, np.ndarray]:
    if not pa.types.is_dictionary(values.type):
        values = values.dictionary_encode()
    size, indices = len(values.dictionary), values.indices
    counts = np.bincount(filled(indices.cast(pa.int32()), size), minlength=size)[:size]
    seen = np.flatnonzero(counts)
    return take(values.dictionary, seen), counts[seen]


_FEW_CANDIDATES = 1 << 17


def order_statistics(
    keys_of: Callable[[Any], np.ndarray], ranks: Sequence[int], count: int
) -> Generator[Callable[[Any], Summary], Counts, list[tuple[int, int]]]:
    """Find the keys of these `ranks` (from 0) among `count` int64 keys, exactly, in at most four passes.

    Each pass counts the next 16 bits of the keys that can still hold a rank. Returns, for each rank, its key and
    how many keys are smaller.
    """
    found = [(0, 0)] * len(ranks)  # the leading bits that are settled, and the keys below them
    shift, candidates = 64, count
    while shift:
        settled, shift = shift, 0 if candidates <= _FEW_CANDIDATES else shift - 16
        counts = yield partial(_count_prefixes, keys_of, [prefix for prefix, _ in found], settled, shift)
        values, sizes = counts.by_value()
        prefixes, candidates = values.to_numpy(), 0
        for index, (rank, (prefix, below)) in enumerate(zip(ranks, found, strict=True)):
            own = sizes if settled == 64 else np.where(prefixes >> (settled - shift) == prefix, sizes, 0)
            reached = below + np.cumsum(own)
            at = int(np.searchsorted(reached, rank, side="right"))
            found[index] = (int(prefixes[at]), int(reached[at] - own[at]))
            candidates = max(candidates, int(own[at]))
    return found


def _count_prefixes(
    keys_of: Callable[[Any], np.ndarray], wanted: list[int], settled: int, shift: int, values: Any
) -> Counts:
    keys = keys_of(values)
    if settled < 64:
        keys = keys[np.isin(keys >> settled, wanted)]
    return Counts.of(keys >> shift)


def quantiles(shares: Sequence[float], count: int) -> Generator[Callable[[Any], Summary], Counts, list[float]]:
    """NumPy's linear quantiles of a column's `count` finite values. Use it with `yield from` in a feature's `fit`."""
    if not count:
        return [0.0] * len(shares)
    places = [share * (count - 1) for share in shares]
    ranks = [rank for place in places for rank in (math.floor(place), math.ceil(place))]
    found = yield from order_statistics(_float_keys, ranks, count)
    pairs = _flip_negatives(np.array([key for key, _ in found], np.int64)).view(np.float64).reshape(-1, 2)
    return [float(np.quantile(pair, place % 1)) for pair, place in zip(pairs, places, strict=True)]


def _float_keys(values: pa.ChunkedArray) -> np.ndarray:
    numbers = _numbers(values)
    return _flip_negatives((numbers[np.isfinite(numbers)] + 0.0).view(np.int64))


def _flip_negatives(bits: np.ndarray) -> np.ndarray:
    """Make the bits of floats sort as the floats do, or undo that."""
    return bits ^ ((bits >> 63) & np.int64(2**63 - 1))
