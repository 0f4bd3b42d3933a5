"""The file formats, and how to tell them apart."""

import importlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from feedline._support.messages import unknown
from feedline.errors import ConfigError, DataError
from feedline.sources._file import File
from feedline.sources._options import SourceOptions
from feedline.sources._readers._reader import Reader


@dataclass(frozen=True)
class Format:
    reader: str
    """`module.Class` inside this package, imported on first use."""
    suffixes: tuple[str, ...]
    magic: bytes | None = None
    """A pattern for the first bytes, for a file whose name does not tell."""

    def load(self) -> type[Reader]:
        module, _, name = self.reader.partition(".")
        return getattr(importlib.import_module(f"{__package__}.{module}"), name)


FORMATS = {
    "csv": Format("_delimited.DelimitedReader", (".csv", ".tsv", ".tab", ".psv", ".txt", ".data", ".dat")),
    "parquet": Format("_parquet.ParquetReader", (".parquet", ".pq", ".parq"), rb"PAR1"),
    "feather": Format("_batched.FeatherReader", (".feather", ".arrow", ".arrows", ".ipc"), rb"ARROW1|\xff{4}"),
    "orc": Format("_batched.OrcReader", (".orc",), rb"ORC[\x00-\x1f]"),
    "json": Format("_json.JsonReader", (".json", ".jsonl", ".ndjson"), rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"'),
    "excel": Format("_sheets.ExcelReader", (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), rb"\xd0\xcf\x11\xe0"),
    "html": Format("_sheets.HtmlReader", (".html", ".htm"), rb"(?i)\s*<(!doctype html|html|table)"),
    "fwf": Format("_fixed_width.FixedWidthReader", (".fwf", ".prn")),
    "sas": Format("_statistical.SasReader", (".sas7bdat", ".xpt"), rb"HEADER RECORD\*|\0{12}\xc2\xea\x81\x60"),
    "spss": Format("_statistical.SpssReader", (".sav", ".zsav"), rb"\$FL[23]"),
    "stata": Format("_statistical.StataReader", (".dta",), rb"<stata_dta>"),
    "tfrecord": Format("_tfrecord.TFRecordReader", (".tfrecord", ".tfrecords", ".tfrec"), rb"(?s).{4}\0{4}.{4}\n"),
}
BY_SUFFIX = {suffix: name for name, format in FORMATS.items() for suffix in format.suffixes}
_ALIASES = {suffix[1:]: name for suffix, name in BY_SUFFIX.items()} | {name: name for name in FORMATS}
_VAGUE_SUFFIXES = (".txt", ".data", ".dat")


def format_of(files: Sequence[File], options: SourceOptions) -> str:
    """The name of the files' one format. A telling suffix outranks the option, which may be meant for another file."""
    if options.format is not None and options.format not in _ALIASES:
        raise ConfigError(f"source.format: {unknown('format', options.format, FORMATS)}")
    named = {BY_SUFFIX[file.suffix]: file for file in files if file.suffix in BY_SUFFIX}
    if len(named) > 1:
        first, second, *_ = named.values()
        raise DataError(
            f"{first} and {second} have different formats. Pick one kind, with a glob like *{first.suffix}."
        )
    if named and files[0].suffix in BY_SUFFIX and files[0].suffix not in _VAGUE_SUFFIXES:
        return BY_SUFFIX[files[0].suffix]
    if options.format:
        return _ALIASES[options.format]
    if options.widths:
        return "fwf"
    with files[0].stream() as stream:
        top = stream.read(1 << 14)
    for name, format in FORMATS.items():
        if format.magic and re.match(format.magic, top):
            return name
    return "fwf" if options.delimiter is None and _is_aligned(top) else "csv"


def _is_aligned(top: bytes) -> bool:
    """Whether runs of spaces, and nothing else, part the columns."""
    lines = [line.strip() for line in top.splitlines()[:-1] if line.strip()]
    padded = sum(b"  " in line for line in lines)
    delimited = max(sum(mark in line for line in lines) for mark in b",\t;|")
    return padded * 2 > len(lines) > delimited * 2
