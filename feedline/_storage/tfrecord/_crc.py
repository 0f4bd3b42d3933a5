"""CRC-32C of many byte strings at once.

A CRC is linear: that of a string follows from those of its pieces. So each string is cut into pieces of 16 words,
all pieces advance together a word at a time, and their results are then combined in the same way, 16 at a time.
"""

from functools import cache

import numpy as np

_POLYNOMIAL = np.uint32(0x82F63B78)
_FAN = 16
_PIECE_BYTES = 4 * _FAN
_PIECES_AT_ONCE = 1 << 13
"""Few enough to stay in the processor's cache."""


def masked_crc(data: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The checksum that TFRecord stores for each `data[start:stop]`."""
    crc = crc32c(data, starts, stops)
    return (crc >> 15 | crc << 17) + np.uint32(0xA282EAD8)


def crc32c(data: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    pieces, counts, firsts = _cut(data, starts, stops)
    states = _advance(_fold(pieces, level=0), level=0)
    states[firsts] ^= _initial_states()[stops - starts - (counts - 1) * _PIECE_BYTES]
    level = 1
    while len(states) > len(starts):
        pieces, counts, firsts = _cut(states.view(np.uint8), 4 * firsts, 4 * (firsts + counts))
        states = _fold(pieces, level)
        level += 1
    return ~states


def _cut(data: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, ...]:
    """Rows of words, with how many each string has and which is its first. That one begins with zeros to fill it."""
    size = _PIECE_BYTES
    counts = np.maximum(1, -((starts - stops) // size))
    firsts = np.cumsum(counts) - counts
    padded = np.concatenate([np.zeros(size, np.uint8), data])
    windows = np.ndarray(len(data) + 1, f"V{size}", padded, strides=(1,))  # each ends where its index points
    ends = np.repeat(stops - (firsts + counts - 1) * size, counts) + np.arange(counts.sum()) * size
    pieces = windows[ends].view(np.uint8).reshape(-1, size)
    pieces[firsts] *= np.triu(np.ones((size + 1, size), np.uint8))[counts * size - (stops - starts)]
    return pieces.view("<u4"), counts, firsts


def _fold(pieces: np.ndarray, level: int) -> np.ndarray:
    """Horner's rule along each row, whose words lie one step of this level apart."""
    folded = np.empty(len(pieces), "<u4")
    for start in range(0, len(pieces), _PIECES_AT_ONCE):
        states, *others = pieces[start : start + _PIECES_AT_ONCE].T
        for words in others:
            states = _advance(states, level) ^ words
        folded[start : start + _PIECES_AT_ONCE] = states
    return folded


def _advance(states: np.ndarray, level: int) -> np.ndarray:
    """The states after `_FAN ** level` words of zeros."""
    low, high = _tables(level)
    return low.take(states & 0xFFFF) ^ high.take(states >> 16)


@cache
def _tables(level: int) -> list[np.ndarray]:
    """`_advance` of every value of a state's low half, and of its high half."""
    bits = np.uint32(1) << np.arange(32, dtype=np.uint32)
    for _ in range(_FAN if level else 4):
        bits = _advance(bits, level - 1) if level else _after_a_zero_byte(bits)
    tables = [np.zeros(1, np.uint32)] * 2
    for place, bit in enumerate(bits):
        tables[place // 16] = np.concatenate([tables[place // 16], tables[place // 16] ^ bit])
    return tables


@cache
def _initial_states() -> np.ndarray:
    """What the all-ones starting state adds to a first piece, by its length."""
    states = [np.full(1, 0xFFFFFFFF, np.uint32)]
    for _ in range(_PIECE_BYTES):
        states.append(_after_a_zero_byte(states[-1]))
    return np.concatenate(states)


def _after_a_zero_byte(states: np.ndarray) -> np.ndarray:
    for _ in range(8):
        states = states >> 1 ^ (states & 1) * _POLYNOMIAL
    return states
