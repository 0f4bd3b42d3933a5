"""SAS, SPSS and Stata files, through pandas and pyreadstat."""

import io
from abc import abstractmethod
from typing import Any, ClassVar

import pandas as pd
import pyarrow as pa

from feedline._support.extras import require
from feedline._table import column_of
from feedline.errors import FeedlineError
from feedline.sources._file import File, is_utf8
from feedline.sources._readers._reader import WholeFileReader, row_locator
from feedline.sources._source import Chunk


class _PackageReader(WholeFileReader):
    kind: ClassVar[str]

    @abstractmethod
    def frame(self, data: bytes) -> pd.DataFrame: ...

    def load(self, file: File) -> Chunk:
        data = file.contents()
        try:
            frame = self.frame(data)
        except (FeedlineError, MemoryError):
            raise
        except UnicodeError:
            raise file.not_text(self.options.encoding) from None
        except Exception as error:
            # These parsers answer a damaged file with whatever exception it happens to cause.
            raise file.damaged(self.kind, error) from None
        columns = [_column(series) for _, series in frame.items()]
        return Chunk(pa.table(columns, names=list(map(str, frame.columns))), row_locator(file))


class SasReader(_PackageReader):
    kind = "SAS"

    def frame(self, data: bytes) -> pd.DataFrame:
        if not data.startswith(b"HEADER RECORD"):
            return pd.read_sas(io.BytesIO(data), format="sas7bdat", encoding=self.options.encoding)
        # pandas reads a transport file's zeros as 5.4e-79, and cannot read version 8.
        return require("pyreadstat", "sas").read_xport(io.BytesIO(data), encoding=self.options.encoding)[0]


class SpssReader(_PackageReader):
    kind = "SPSS"

    def frame(self, data: bytes) -> pd.DataFrame:
        # The file states its own encoding, which only an option other than the default overrides.
        encoding = None if is_utf8(self.options.encoding) else self.options.encoding
        return require("pyreadstat", "spss").read_sav(io.BytesIO(data), apply_value_formats=True, encoding=encoding)[0]


class StataReader(_PackageReader):
    kind = "Stata"

    def frame(self, data: bytes) -> pd.DataFrame:
        return pd.read_stata(io.BytesIO(data))


def _column(series: Any) -> pa.Array:
    if series.dtype.kind != "O":
        return pa.array(series, from_pandas=True)
    # Value labels may cover only some of a column's numbers, and these formats store missing text as "".
    values = series.astype(object)
    return column_of(values.where(values.notna() & (values != ""), None).tolist())
