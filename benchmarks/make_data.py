"""The benchmarks' data, generated from fixed seeds and kept under benchmarks/data."""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv
import pyarrow.parquet as pq

FOLDER = Path(__file__).parent / "data"
NUMBERS = [f"n{i}" for i in range(13)]
CATEGORIES = [f"c{i}" for i in range(26)]

_CARDINALITIES = [4, 10, 20, 30, 100, 300, 600, 1_500, 3_000, 5_000, 12_000, 90_000, 300_000] * 2
_PART_ROWS = 250_000


def clicks(rows: int) -> Path:
    """A folder of Parquet files shaped like Criteo's log: a label, 13 numbers with gaps, 26 Zipf categories."""

    def write(folder: Path) -> None:
        rng = np.random.default_rng(7)
        words = [pa.array([f"x{v:07x}" for v in rng.choice(2**28, n, replace=False)]) for n in _CARDINALITIES]
        for index, start in enumerate(range(0, rows, _PART_ROWS)):
            pq.write_table(_clicks_part(rng, min(_PART_ROWS, rows - start), words), folder / f"part-{index:04}.parquet")

    return _made(f"clicks-{rows}", write)


def clicks_csv(rows: int) -> Path:
    parts = sorted(clicks(rows).iterdir())

    def write(folder: Path) -> None:
        options = pacsv.WriteOptions(quoting_style="none")
        with pacsv.CSVWriter(folder / "clicks.csv", pq.read_schema(parts[0]), write_options=options) as writer:
            for part in parts:
                writer.write_table(pq.read_table(part))

    return _made(f"clicks-csv-{rows}", write) / "clicks.csv"


def clicks_in_small_files(rows: int, files: int) -> Path:
    def write(folder: Path) -> None:
        table, size = pq.read_table(clicks(rows)), rows // files
        for index in range(files):
            pq.write_table(table.slice(index * size, size), folder / f"part-{index:05}.parquet")

    return _made(f"clicks-{rows}-in-{files}", write)


def wide_clicks(rows: int, copies: int) -> Path:
    """Each of the clicks' inputs `copies` times over, every copy from other rows."""

    def write(folder: Path) -> None:
        table = pq.read_table(clicks(rows * copies))
        columns = {"label": table["label"][:rows]}
        for copy in range(copies):
            columns |= {f"{name}_{copy}": table[name].slice(copy * rows, rows) for name in NUMBERS + CATEGORIES}
        pq.write_table(pa.table(columns), folder / "part-0.parquet", row_group_size=rows // 2)

    return _made(f"wide-{rows}-{copies}", write)


def messages(rows: int) -> Path:
    """Short messages over a Zipf vocabulary, with some punctuation, and a label."""

    def write(folder: Path) -> None:
        rng = np.random.default_rng(11)
        letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
        words = ["".join(rng.choice(letters, rng.integers(2, 10))) for _ in range(100_000)]
        vocabulary = pa.array([word + mark for word in words for mark in ("", ",", ".", "!")])
        for index, start in enumerate(range(0, rows, _PART_ROWS)):
            lengths = np.minimum(1 + rng.poisson(15, min(_PART_ROWS, rows - start)), 80)
            ids = (rng.zipf(1.2, lengths.sum()) - 1) % len(words) * 4
            ids += rng.choice(4, len(ids), p=[0.88, 0.06, 0.04, 0.02])
            tokens = pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)).astype("int32"), vocabulary.take(ids))
            table = pa.table({"label": rng.integers(0, 2, len(lengths), "int8"), "text": pc.binary_join(tokens, " ")})
            pq.write_table(table, folder / f"part-{index:04}.parquet")

    return _made(f"messages-{rows}", write)


def warmed(source: Path) -> str:
    """Read once, so that no job's time depends on what the last one left in the page cache."""
    for file in source.rglob("*.*") if source.is_dir() else [source]:
        with file.open("rb", buffering=0) as stream:
            while stream.read(1 << 16):
                pass
    return str(source)


def _clicks_part(rng: np.random.Generator, rows: int, words: list[pa.Array]) -> pa.Table:
    columns, signal = {}, np.zeros(rows)
    for i, name in enumerate(NUMBERS):
        values = np.floor(rng.lognormal(1 + i % 4, 1.2, rows))
        columns[name] = pa.array(values, mask=rng.random(rows) < 0.03 * (i % 5))
        signal += (np.log1p(values) - (1 + i % 4)) * (-1) ** i * 0.3
    for i, (name, vocabulary) in enumerate(zip(CATEGORIES, words, strict=True)):
        ids = (rng.zipf(1.15, rows) - 1) % len(vocabulary)
        columns[name] = vocabulary.take(pa.array(ids, mask=rng.random(rows) < 0.02 * (i % 3)))
        signal += np.sin(ids * (i + 1.0)) * 0.3
    label = (rng.random(rows) < 1 / (1 + np.exp(1 - signal))).astype("int8")
    return pa.table({"label": label, **columns})


def _made(name: str, write: Callable[[Path], None]) -> Path:
    folder, draft = FOLDER / name, FOLDER / f"{name}.draft"
    if not folder.exists():
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        write(draft)
        draft.rename(folder)
    return folder
