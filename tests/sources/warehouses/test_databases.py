import contextlib
import datetime
import json
import sqlite3
import subprocess
import sys

import pyarrow as pa
import pytest
from deltalake import write_deltalake

import feedline
from feedline.errors import ConfigError, DataError, FeedlineError, SourceNotFoundError, StorageError
from feedline.sources._warehouses import _databases
from tests.sources.conftest import Remote, flat, sizes
from tests.sources.warehouses.conftest import TARGET, opened, read, sales

QUERY = "SELECT * FROM sales ORDER BY id"
BY_QUERY = TARGET | {"source": {"query": QUERY}}
SALES = "SELECT i AS id, 'shop ' || (i % 3) AS shop, i * 7 % 11 + 0.5 AS y FROM {numbers}"


def change(url, statement):
    with contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)) as connection:
        connection.execute(statement)


@pytest.fixture
def sqlite(tmp_path):
    url = f"sqlite:///{tmp_path}/a shop?.db"
    numbers = "WITH RECURSIVE numbers(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM numbers WHERE i < 199)"
    change(url, f"CREATE TABLE sales AS {numbers} {SALES.format(numbers='numbers')}")
    return url


@pytest.fixture
def server(postgres):
    rows = SALES.format(numbers="generate_series(0, 199) AS i")
    postgres.run("DROP TABLE IF EXISTS sales", f"CREATE TABLE sales AS {rows}")
    return postgres


def test_rows_are_streamed_in_order_and_queried_once(sqlite, monkeypatch):
    monkeypatch.setattr(_databases, "_BATCH_CELLS", 90)
    source = opened(sqlite, query=QUERY + "; -- all")
    assert [rows for rows, _ in flat(source.map(sizes, Remote(), ["id"]))] == [64, 30, 30, 30, 30, 16]
    change(sqlite, "DELETE FROM sales")
    assert source.read(Remote(2)) == sales(0, 200)
    assert source.head(70) == sales(0, 70)
    assert source.notes == []
    assert "no ORDER BY" in opened(sqlite, query="SELECT * FROM sales").notes[0]


def test_each_of_sqlite_s_values_keeps_its_own_type(sqlite):
    late, blank = "CASE WHEN id = 199 THEN 'a' END", "CASE WHEN id THEN 0.123456789012 ELSE '' END"
    rows = read(sqlite, query=f"SELECT {late} AS late, {blank} AS blank FROM sales ORDER BY id")
    assert rows == {"late": [None] * 199 + ["a"], "blank": [None] + ["0.123456789012"] * 199}


def test_the_cache_is_hit_by_the_same_rows_alone(sqlite, local):
    first = local.preprocess(sqlite, BY_QUERY)
    assert local.preprocess(sqlite, BY_QUERY).from_cache
    change(sqlite, "UPDATE sales SET y = 3.25 WHERE id = 150")
    changed = local.preprocess(sqlite, BY_QUERY)
    assert not changed.from_cache
    assert changed.digest != first.digest


def test_later_data_has_a_query_of_its_own(sqlite, local):
    data = local.preprocess(sqlite, TARGET | {"source": {"query": "SELECT * FROM sales WHERE id < 100 ORDER BY id"}})
    assert b"SELECT" not in data.preprocessor.to_bytes()
    assert len(data.preprocessor.transform(sales(0, 3))) == 3
    with pytest.raises(ConfigError, match="Say what to read"):
        data.preprocessor.transform(sqlite)
    more = local.append(data, sqlite, query="SELECT * FROM sales WHERE id >= 100 ORDER BY id")
    assert more.digest == local.append(data, sales(100, 200)).digest


def test_bad_input_is_named_and_nothing_is_written(sqlite, tmp_path):
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for query, message in {
        "DELETE FROM sales RETURNING id": "readonly database",
        f"VACUUM INTO '{tmp_path}/copy.db'": "query failed",
        "SELECT 1; DROP TABLE sales": "one statement",
        "SELECT * FROM sale": "no such table: sale",
        "SELECT id, y AS id FROM sales": "The query's columns 1.* have one name, 'id'",
        "SELECT * FROM sales WHERE 0": "the query gives no rows",
    }.items():
        with pytest.raises(DataError, match=message):
            read(sqlite, query=query)
    with pytest.raises(ConfigError, match=f"is a SQLite database. Give sqlite:///{tmp_path}"):
        read(sqlite.removeprefix("sqlite:///"))
    with pytest.raises(SourceNotFoundError):
        read(f"sqlite:///{tmp_path}/absent.db", query=QUERY)
    with pytest.raises(ConfigError, match="`query` needs a database"):
        read(sales(0, 3), query=QUERY)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.distributed
def test_postgresql_s_types(server):
    server.run("CREATE TYPE mood AS ENUM ('glad')", "CREATE DOMAIN price AS numeric(9, 3)")
    key = "123e4567-e89b-12d3-a456-426614174000"
    values = {
        "1.234::price": 1.234,
        "9007199254740993::numeric": 9007199254740993,
        "123456789012345678901::numeric": "123456789012345678901",
        "12.5::money": 12.5,
        f"'{key}'::uuid": key,
        "'glad'::mood": "glad",
        "'10.0.0.0/8'::cidr": "10.0.0.0/8",
        """'{"a": 1}'::jsonb""": '{"a": 1}',
        "'a'::char(3)": "a",
        "'2024-02-29'::date": datetime.date(2024, 2, 29),
        "'infinity'::timestamp": None,
        "'2024-01-01 12:00+02'::timestamptz": datetime.datetime(2024, 1, 1, 10, tzinfo=datetime.UTC),
        "'1 day 2 seconds'::interval": datetime.timedelta(1, 2),
        "ARRAY[1.5, 2]": [1.5, 2],
        "ARRAY['glad'::mood]": ["glad"],
        "true": True,
        "NULL": None,
    }
    query = "SELECT " + ", ".join(f'{value} AS "Value {place}"' for place, value in enumerate(values)) + "; -- done"
    assert read(server.url, query=query) == {f"Value {place}": [each] for place, each in enumerate(values.values())}


@pytest.mark.distributed
def test_postgresql_streams_a_large_result(server):
    source = opened(server.url, query="SELECT i, repeat('x', 10000) AS text FROM generate_series(1, 4000) AS i")
    assert len(source.map(sizes, Remote(), ["i"])) > 1
    assert source.read(Remote(), ["i"])["i"].to_pylist() == list(range(1, 4001))


@pytest.mark.distributed
def test_postgresql_is_only_read_and_no_error_shows_the_password(server):
    server.run("CREATE SEQUENCE tickets")
    place = f"127.0.0.1:{server.port}/postgres"
    for url, query, kind, message in [
        (server.url, "SELECT nextval('tickets')", DataError, "read-only transaction"),
        (server.url, "DELETE FROM sales RETURNING id", DataError, "syntax error"),
        (server.url, "SELECT * FROM sale", DataError, 'relation "sale" does not exist'),
        (server.url, "SELECT 1 / (150 - id) FROM sales", DataError, "division by zero"),
        (server.url, None, ConfigError, f"^postgresql://{place} is a database"),
        (f"postgresql://ann:hunter2@{place}", QUERY, StorageError, "authentication failed"),
        (f"postgres://{place}?user=ann&password=hunter2", QUERY, StorageError, "authentication failed"),
        (f"postgresql://ann:hunter2%zz@{place}", QUERY, StorageError, "percent-encoded"),
        (f"postgresql://ann:{server.password}@{place}", QUERY, ConfigError, "write @ as %40"),
    ]:
        with pytest.raises(FeedlineError, match=message) as caught:
            read(url, query=query)
        assert type(caught.value) is kind
        assert "hunter2" not in str(caught.value)
    assert len(read(server.url, query=QUERY)["id"]) == 200


@pytest.mark.distributed
def test_the_commands_take_a_query_and_store_no_password(server, tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "feedline", *arguments, "--cache-dir", "cache", "--json"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "hunter2" not in done.stdout + done.stderr
        return json.loads(done.stdout)

    trained = run("train", server.url, "--query", QUERY, "--target", "y", "--epochs", "1", "--out", "run")
    assert sum(trained["rows"].values()) == 200
    run("predict", "run", server.url, "--query", f"{QUERY} DESC LIMIT 2", "--keep", "id", "--out", "out.csv")
    assert feedline.read(tmp_path / "out.csv")["id"].to_pylist() == ["199", "198"]
    assert [file for file in tmp_path.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()] == []


@pytest.mark.distributed
def test_every_warehouse_gives_one_digest_on_every_engine(backend, local, sqlite, server, catalog, tmp_path):
    iceberg = catalog.create_table("shop.sales", sales(0, 1).schema)
    for rows in (sales(0, 150), sales(150, 200)):
        iceberg.append(rows)
        write_deltalake(tmp_path / "lake", rows, mode="append")
    sources = [(iceberg, TARGET), (tmp_path / "lake", TARGET), (sqlite, BY_QUERY), (server.url, BY_QUERY)]
    assert {backend.preprocess(*each).digest for each in sources} == {local.preprocess(sales(0, 200), TARGET).digest}


def test_a_look_up_table_may_be_joined_to_a_query(sqlite, local, tmp_path):
    write_deltalake(tmp_path / "shops", pa.table({"shop": ["shop 0", "shop 1", "shop 2"], "staff": [4, 9, 17]}))
    steps = {"steps": [{"join": {"table": str(tmp_path / "shops"), "key": "shop"}}, {"filter": "staff > 4"}]}
    data = local.preprocess(sqlite, BY_QUERY | steps)
    assert sum(data.rows.values()) == 133
    assert data.digest == local.preprocess(sales(0, 200), TARGET | steps).digest
