"""Every random choice is a keyed function of a seed and a row id, so no partitioning can change it.

Stored splits and epoch orders depend on these exact bits: tests pin them.
"""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash


def derive_key(*parts: int | str) -> int:
    """A 64-bit key for one purpose, such as `derive_key("split", seed)`."""
    return xxhash.xxh3_64_intdigest("/".join(map(str, parts)).encode())


_TEXT_KEY = derive_key("text")


def keyed_hash(ids: np.ndarray, key: int | np.ndarray) -> np.ndarray:
    """SplitMix64's output for each id. For one key it is a bijection, so distinct ids never tie."""
    bits = ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits += np.asarray(key, dtype=np.uint64)
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


def hash_text(values: pa.Array) -> np.ndarray:
    """64 bits for each string: the sum of a hash of each byte with its place, mixed once more."""
    values = values.cast(pa.large_binary())
    if not len(values):
        return np.zeros(0, np.uint64)
    _, offsets_buffer, data = values.buffers()
    offsets = np.frombuffer(offsets_buffer, np.int64)[values.offset : values.offset + len(values) + 1]
    octets = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    offsets = offsets - offsets[0]
    places = np.arange(len(octets)) - np.repeat(offsets[:-1], np.diff(offsets))
    sums = np.zeros(len(octets) + 1, np.uint64)
    np.cumsum(keyed_hash(places << 8 | octets, _TEXT_KEY), out=sums[1:])
    return keyed_hash(np.diff(sums[offsets]), _TEXT_KEY)


def json_digest(value: Any) -> str:
    """128 bits, as hex, of plain data whatever the order of its keys."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())
