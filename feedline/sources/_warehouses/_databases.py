"""SQLite and PostgreSQL: a query's column names, and its rows in batches. Neither can write."""

import contextlib
import os
import re
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from feedline._storage import redact
from feedline._support.extras import require
from feedline._table import table_of
from feedline.errors import ConfigError, DataError, SourceNotFoundError, StorageError

_URL = re.compile(r"(?P<scheme>sqlite|postgres(?:ql)?)(?:\+\w+)?://(?P<rest>.*)", re.DOTALL)
"""With SQLAlchemy's name of a driver, if any, which does not matter here."""
_BATCH_BYTES = 16 << 20
_BATCH_CELLS = 500_000


class Database(ABC):
    name: str
    """The URL, without a user or a password."""

    @abstractmethod
    def columns(self, query: str) -> list[str]:
        """Learned without running the whole query."""

    @abstractmethod
    def batches(self, query: str) -> Iterator[pa.Table]:
        """The rows of one transaction, some megabytes at a time. A column's type may differ between batches."""


def is_database(data: Any) -> bool:
    return isinstance(data, str) and bool(_URL.fullmatch(data))


def refuse_sqlite_file(path: Any) -> None:
    """Or else it would be taken for text in an unknown encoding."""
    if os.fspath(path).endswith((".db", ".sqlite", ".sqlite3")) and os.path.isfile(path):
        with open(path, "rb") as file:
            if file.read(16) == b"SQLite format 3\0":
                raise ConfigError(f"{path} is a SQLite database. Give sqlite:///{path}, and a `query` (--query).")


def database_at(url: str) -> Database:
    match = _URL.fullmatch(url)
    assert match
    return Sqlite(match["rest"]) if match["scheme"] == "sqlite" else Postgres(match["rest"])


class Sqlite(Database):
    """Through Python's own module, since each of SQLite's values has its own type.

    ADBC's driver fails on a column of text that begins with 1,024 nulls, and rounds numbers to seven digits where
    a blank lies among them.
    """

    def __init__(self, address: str) -> None:
        if not address.startswith("/") or len(address) == 1:
            raise ConfigError("A SQLite URL is sqlite:///relative/path.db or sqlite:////absolute/path.db.")
        self._file = Path(os.path.expanduser(address[1:])).absolute()
        self.name = f"sqlite:///{self._file}"
        if not self._file.is_file():
            hint = f" An absolute path takes four slashes: sqlite:///{address}" if os.path.isfile(address) else ""
            raise SourceNotFoundError(f"There is no file at {self._file}.{hint}")

    def columns(self, query: str) -> list[str]:
        with self._running(query) as cursor:
            return [column[0] for column in cursor.description]

    def batches(self, query: str) -> Iterator[pa.Table]:
        with self._running(query) as cursor:
            names, size = [column[0] for column in cursor.description], 64
            while rows := cursor.fetchmany(size):
                yield (table := table_of(names, zip(*rows, strict=True)))
                size = max(1, min(_BATCH_CELLS // len(names), _BATCH_BYTES * len(rows) // max(table.nbytes, 1)))

    @contextlib.contextmanager
    def _running(self, query: str) -> Iterator[sqlite3.Cursor]:
        try:
            with contextlib.closing(sqlite3.connect(f"{self._file.as_uri()}?mode=ro", uri=True)) as connection:
                # A read-only connection could still write other files, by ATTACH or VACUUM INTO.
                connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
                cursor = connection.execute(query)
                if cursor.description is None:
                    raise DataError(f"{self.name}: the query must be a SELECT.")
                yield cursor
        except sqlite3.Error as error:
            raise DataError(f"{self.name}: the query failed: {error}") from None


_AS_ADBC_GIVES = ("bool", "int2", "int4", "int8", "float4", "float8", "text", "varchar", "bytea", "time")
_SELECTED = {
    **dict.fromkeys([*_AS_ADBC_GIVES, *(f"_{name}" for name in _AS_ADBC_GIVES)], "{0}"),
    **dict.fromkeys(["date", "timestamp", "timestamptz"], "CASE WHEN isfinite({0}) THEN {0} END"),
    "numeric": "{0}::text",
    "money": "{0}::numeric::text",
    "_numeric": "{0}::float8[]",
    "interval": "(extract(epoch FROM {0}) * 1000000)::int8",
}
"""By PostgreSQL's name of a type. Any other is read as its text, where ADBC would give the bytes on the wire."""


class Postgres(Database):
    """Through ADBC, which streams `COPY` into Arrow."""

    def __init__(self, address: str) -> None:
        self._url = f"postgresql://{address}"
        login, _, place = address.partition("?")[0].rpartition("@")
        self.name = f"postgresql://{place}"
        # libpq would take the rest of such a password for a host, and show it in its error.
        if re.search(r"[@/]", login) or "@" in address.partition("?")[2]:
            raise ConfigError("In a PostgreSQL URL's user and password, write @ as %40, / as %2F and ? as %3F.")
        self._passwords = [login.partition(":")[2], *re.findall(r"password=([^&]*)", address)]
        self._dbapi = require("adbc_driver_postgresql.dbapi", "postgresql")

    def columns(self, query: str) -> list[str]:
        with self._transaction() as cursor:
            return cursor.adbc_execute_schema(f"SELECT * FROM ({_enclosable(query)}) AS result").names

    def batches(self, query: str) -> Iterator[pa.Table]:
        with self._transaction() as cursor:
            names = cursor.adbc_execute_schema(f"SELECT * FROM ({_enclosable(query)}) AS result").names
            aliases = [f"c{index}" for index in range(len(names))]
            result = f"({_enclosable(query)}) AS result({', '.join(aliases)})"
            types = _types(cursor, result, aliases)
            selected = (_selected(kind).format(alias) for alias, kind in zip(aliases, types, strict=True))
            cursor.execute(f"SELECT {', '.join(selected)} FROM {result}")
            for batch in cursor.fetch_record_batch():
                yield pa.table(list(map(_typed, batch.columns, types)), names=names)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[Any]:
        failures = (require("adbc_driver_manager", "postgresql").Error, OSError, pa.ArrowInvalid)
        try:
            connection = self._dbapi.connect(self._url)
        except failures as error:
            raise StorageError(f"Cannot connect to {self.name}: {self._reason(error)}") from None
        try:
            with connection, connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION READ ONLY")
                # Or else the scan of a large table starts wherever the last one has got to.
                cursor.execute("SET LOCAL synchronize_seqscans = off")
                yield cursor
        except failures as error:
            raise DataError(f"{self.name}: the query failed: {self._reason(error)}") from None

    def _reason(self, error: Exception) -> str:
        reason = re.split(r"\n?(?:LINE \d+:|Query was:|\. SQLSTATE)", str(error))[0]
        reason = re.sub(r"^(?:[A-Z_]+: )?(?:\[libpq\] )?(?:.*?(?:ERROR|Failed to connect): +)?", "", reason)
        for password in filter(None, {*self._passwords, *map(unquote, self._passwords)}):
            reason = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", reason)
        return " ".join(redact(reason).split())


def _enclosable(query: str) -> str:
    """As a subquery it can be nothing but one SELECT. Its last line may be a comment."""
    return re.sub(r";(?:\s|;|--[^\n']*)*$", "", query) + "\n"


def _types(cursor: Any, result: str, aliases: list[str]) -> list[str]:
    """The names of the columns' types, with a domain's base for the domain. This reads no row."""
    listed = ", ".join(f"pg_typeof(CASE WHEN true THEN {alias} END)::oid" for alias in aliases)
    cursor.execute(
        f"SELECT typname::text FROM (SELECT 1) AS one LEFT JOIN (SELECT * FROM {result} LIMIT 0) AS none ON true, "
        f"unnest(ARRAY[{listed}]) WITH ORDINALITY AS types(id, place), pg_type WHERE pg_type.oid = id ORDER BY place"
    )
    return cursor.fetch_arrow_table()[0].to_pylist()


def _selected(kind: str) -> str:
    return _SELECTED.get(kind, "{0}::text[]" if kind.startswith("_") else "{0}::text")


def _typed(column: pa.Array, kind: str) -> pa.Array:
    if kind == "interval":
        return column.cast(pa.duration("us"))
    if kind not in ("numeric", "money"):
        return column
    with contextlib.suppress(pa.ArrowInvalid):
        return column.cast(pa.int64())
    # A float would merge long account numbers.
    is_long = pc.any(pc.match_substring_regex(column, r"^-?\d{16,}$")).as_py()
    return column if is_long else column.cast(pa.float64())
