"""Each expression gives the right values from Parquet, from CSV and for single records."""

import datetime as dt
import math

import pandas as pd
import pytest

import feedline
from feedline.engine import PandasEngine
from feedline.errors import ConfigError
from feedline.preprocessing import steps_for, with_steps
from feedline.sources import InProcess, open_source

BIG = 1_234_567_890_123_456_789
N = None
FRAME = pd.DataFrame(
    {
        "a": [7, -7, 10, N],
        "b": [2, 2, 0, 9],
        "x": [2.5, -0.125, N, 1e300],
        "name": ["Zoë Li", " a_b% ", N, "ann@ex.org"],
        "zip": ["00501", "10001", "7", N],
        "id": [BIG, BIG + 1, 5, -BIG],
        "flag": [True, False, N, True],
        "paid": ["yes", "no", "no", N],
        "price": ["12", "unknown", "3.5", "40"],
        "start": pd.to_datetime(["2024-01-31 23:30:15", "2023-12-31 00:00:00", N, "2024-02-29 12:00:00"]),
        "end": [dt.date(2024, 3, 1), dt.date(2024, 1, 1), dt.date(2024, 1, 1), N],
        "clock": [dt.time(9, 5), dt.time(23, 59), N, dt.time(0, 0)],
        "Unit Cost": [1.5, 2, 3, 4],
        "user.plan": ["pro", "free", "free", "pro"],
        "empty": [N, N, N, N],
    }
)
T = dt.datetime
CASES = {
    "a + b * 2 - 1": [10, -4, 9, N],
    "a / b": [3.5, -3.5, N, N],
    "a // b": [3, -3, N, N],
    "a DIV b": [3, -3, N, N],
    "a % b": [1, -1, N, N],
    "-a ^ 2": [-49, -49, -100, N],
    "(-b) ** 2": [4, 4, 0, 81],
    "x * x": [6.25, 0.015625, N, N],
    "b * 9223372036854775807": [2.0**64, 2.0**64, 0, 9 * 2.0**63],
    "1 / 2": [0.5] * 4,
    "id % 10": [9, 0, 5, -9],
    "CAST(id AS BIGINT) % 100": [89, 90, 5, -89],
    f"id = {BIG}": [True, False, False, False],
    f"id > {BIG}": [False, True, False, False],
    f"id - {BIG}": [0, 1, float(5 - BIG), -2.0 * BIG],
    "COALESCE(id, 0) || ''": [str(BIG), str(BIG + 1), "5", str(-BIG)],
    "a > b": [True, False, True, N],
    "a <> 7": [False, True, True, N],
    "a = '7'": [True, False, False, N],
    "a >= '8'": [False, False, True, N],
    "a > 0 AND b > 5": [False, False, False, N],
    "a > 0 OR b > 5": [True, False, True, True],
    "NOT (a > 0)": [False, True, False, N],
    "a IS NULL": [False, False, False, True],
    "name IS NOT NULL": [True, True, False, True],
    "a IS DISTINCT FROM 7": [False, True, True, True],
    "a IN (7, 10)": [True, False, True, N],
    "a NOT IN (7, NULL)": [False, N, N, N],
    "a NOT BETWEEN -7 AND 7": [False, False, True, N],
    "zip = '00501'": [True, False, False, N],
    "zip IN (501, 7)": [True, False, True, N],
    "zip > 600": [False, True, False, N],
    "LEFT(zip, 2)": ["00", "10", "7", N],
    "flag": [True, False, N, True],
    "flag AND paid": [True, False, False, N],
    "flag = 'true'": [True, False, N, True],
    "flag IS NOT TRUE": [False, True, True, False],
    "paid = TRUE": [True, False, False, N],
    "flag * 10 + (a > 0)": [11, 0, N, N],
    "name = ''": [False, False, True, False],
    "name < 'a'": [True, True, N, False],
    "name LIKE 'Zo_ %'": [True, False, N, False],
    "name NOT LIKE '%.org'": [True, True, N, False],
    "name ILIKE 'zoË%'": [True, False, N, False],
    "name NOT LIKE '%!_b!%%' ESCAPE '!'": [True, False, N, True],
    "CASE WHEN a > 8 THEN 'high' WHEN a > 0 THEN 'low' END": ["low", N, "high", N],
    "CASE b WHEN 2 THEN a ELSE 0.5 END": [7, -7, 0.5, 0.5],
    "IF(a > 0, 1, 0)": [1, 0, 1, 0],
    "CASE WHEN price <> 'unknown' THEN price * 2 END": [24, N, 7, 80],
    "price <> 'unknown' AND price > 5": [True, False, False, True],
    "price = 12": [True, False, False, False],
    "NULLIF(price, 'unknown') + 1": [13, N, 4.5, 41],
    "TRY_CAST(price AS DOUBLE)": [12, N, 3.5, 40],
    "COALESCE(a, b)": [7, -7, 10, 9],
    "COALESCE(a, 'none')": ["7", "-7", "10", "none"],
    "COALESCE(name, '') || '!'": ["Zoë Li!", " a_b% !", "!", "ann@ex.org!"],
    "COALESCE(empty, 1) + 1": [2] * 4,
    "COALESCE(start, DATE '2000-01-01') < '2024-01-01'": [False, True, True, False],
    "a / NULLIF(b, 0)": [3.5, -3.5, N, N],
    "GREATEST(a, b)": [7, 2, 10, 9],
    'LEAST(start, "end")': [T(2024, 1, 31, 23, 30, 15), T(2023, 12, 31), T(2024, 1, 1), T(2024, 2, 29, 12)],
    "CAST(x AS INTEGER)": [2, 0, N, N],
    "a::TEXT": ["7", "-7", "10", N],
    "CAST(x AS DECIMAL(10, 2))": [2.5, -0.13, N, 1e300],
    "CAST(b AS BOOLEAN)": [True, True, False, True],
    "ROUND(x)": [3, 0, N, 1e300],
    "ROUND(a * 100, -3)": [1000, -1000, 1000, N],
    "FLOOR(x) + CEIL(x) + ABS(a) + SIGN(a)": [13, 5, N, N],
    "LN(a)": [math.log(7), N, math.log(10), N],
    "LOG(b * 50) + LOG(2, 8)": [5, 5, N, math.log10(450) + 3],
    "SQRT(b) * COS(PI())": [-math.sqrt(2), -math.sqrt(2), 0, -3],
    "POWER(b, -1) + EXP(0) + SIN(RADIANS(90))": [2.5, 2.5, N, 2 + 1 / 9],
    "UPPER(TRIM(name))": ["ZOË LI", "A_B%", N, "ANN@EX.ORG"],
    "TRIM(LEADING '0' FROM zip)": ["501", "10001", "7", N],
    "LENGTH(name)": [6, 6, N, 10],
    "SUBSTR(name, 2, 2)": ["oë", "a_", N, "nn"],
    "SUBSTRING(name FROM -3)": [" Li", "b% ", N, "org"],
    "SUBSTR(name, POSITION('@' IN name) + 1)": ["Zoë Li", " a_b% ", N, "ex.org"],
    "STRPOS(name, 'L')": [5, 0, N, 0],
    "RIGHT(name, b)": ["Li", "% ", N, "nn@ex.org"],
    "SPLIT_PART(name, '@', 2)": ["", "", N, "ex.org"],
    "SPLIT_PART(name, ' ', -1)": ["Li", "", N, "ann@ex.org"],
    "REPLACE(name, 'n', 'N')": ["Zoë Li", " a_b% ", N, "aNN@ex.org"],
    "LPAD(b, 3, '0')": ["002", "002", "000", "009"],
    "a || '-' || b": ["7-2", "-7-2", "10-0", N],
    "CONCAT(a, '-', b)": ["7-2", "-7-2", "10-0", "-9"],
    "CONCAT_WS('/', a, empty, b)": ["7/2", "-7/2", "10/0", "9"],
    "STARTS_WITH(name, 'Z') OR CONTAINS(name, '@')": [True, False, N, True],
    r"REGEXP_EXTRACT(name, '(\w+)\.(\w+)', 2)": [N, N, N, "org"],
    "REGEXP_REPLACE(name, '[A-Z ]', '', 'gi')": ["ë", "_%", N, "@."],
    r"REGEXP_MATCHES(zip, '^\d{5}$')": [True, True, False, N],
    "YEAR(start) * 100 + MONTH(start)": [202401, 202312, N, 202402],
    "EXTRACT(DOW FROM start)": [3, 0, N, 4],
    "DATE_PART('hour', start)": [23, 0, N, 12],
    "HOUR(clock) * 60 + MINUTE(clock)": [545, 1439, N, 0],
    "DATE_TRUNC('month', start)": [T(2024, 1, 1), T(2023, 12, 1), N, T(2024, 2, 1)],
    "DATE_DIFF('day', start, \"end\")": [30, 1, N, N],
    'DATEDIFF(month, start, "end")': [2, 1, N, N],
    'DATEDIFF("end", start)': [30, 1, N, N],
    '"end" - DATE(start)': [30, 1, N, N],
    'EXTRACT(EPOCH FROM "end" - start)': [29 * 86_400 + 1785, 86_400, N, N],
    '"end" - start > INTERVAL 2 DAY': [True, False, N, N],
    "'2024-03-02' - \"end\"": [1, 61, 61, N],
    "start + INTERVAL '1 month'": [T(2024, 2, 29, 23, 30, 15), T(2024, 1, 31), N, T(2024, 3, 29, 12)],
    '"end" - INTERVAL 36 HOUR + b': [T(2024, 3, 1, 12), T(2024, 1, 1, 12), T(2023, 12, 30, 12), N],
    "start + x": [T(2024, 2, 3, 11, 30, 15), T(2023, 12, 30, 21), N, N],
    "start BETWEEN '2024-01-01' AND '2024-02-01'": [True, False, N, False],
    "\"end\" = '2024-01-01'": [False, True, True, N],
    "MAKE_DATE(2023, b, 20 + a)": [T(2023, 2, 27), T(2023, 2, 13), N, N],
    "STRFTIME(start, '%Y/%m %S')": ["2024/01 15", "2023/12 00", N, "2024/02 00"],
    "STRPTIME('1|' || (b + 1) || '|2020', '%d|%m|%Y')": [T(2020, 3, 1), T(2020, 3, 1), T(2020, 1, 1), T(2020, 10, 1)],
    "TO_TIMESTAMP(b * 86400)": [T(1970, 1, 3), T(1970, 1, 3), T(1970, 1, 1), T(1970, 1, 10)],
    '"Unit Cost" + `unit cost` + B': [5, 6, 6, 17],
    "user.plan = 'pro'": [True, False, False, True],
    "NULL": [N] * 4,
}
NAMES = {sql: f"e{index}" for index, sql in enumerate(CASES)}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, engine = tmp_path_factory.mktemp("expressions"), PandasEngine()
    FRAME.to_parquet(folder / "table.parquet")
    FRAME.to_csv(folder / "table.csv", index=False)
    config = feedline.Config.load({"steps": [{"derive": {name: sql for sql, name in NAMES.items()}}]})
    found = {}
    for form in ("parquet", "csv"):
        source = open_source(folder / f"table.{form}", engine)
        steps = steps_for(config, source, engine, None)
        found[form] = with_steps(source, steps, engine, filtered=True).read(InProcess()).to_pydict()
    engine.stop()
    names, records = list(NAMES.values()), [row.get for row in FRAME.to_dict("records")]
    replayed = {
        "record": [steps.replay([record], names, lenient=False)[0] for record in records],
        "records": steps.replay(records, names, lenient=False),
    }
    return found | {form: {name: [row[name] for row in rows] for name in names} for form, rows in replayed.items()}


@pytest.mark.parametrize("sql", CASES)
def test_an_expression_s_values(results, sql):
    expected = [pytest.approx(each, rel=1e-14) if type(each) is float else each for each in CASES[sql]]
    assert results["parquet"][NAMES[sql]] == expected
    for form in ("csv", "record", "records"):
        assert results[form][NAMES[sql]] == results["parquet"][NAMES[sql]], form


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("read_csv('other.csv')", "READ_CSV is not allowed"),
        ("(SELECT max(a) FROM t)", "not allowed"),
        ("a IN (SELECT a FROM t)", "IN takes a list"),
        ("EXISTS (SELECT 1)", "not allowed"),
        ("a - AVG(a)", "AVG is not allowed"),
        ("LAG(a) OVER (ORDER BY b)", "not allowed"),
        ("RANDOM() < 0.5", "RANDOM is not allowed"),
        ("NOW() - start", "NOW is not allowed"),
        ("CURRENT_DATE - start", "not allowed"),
        ("CAST('now' AS DATE)", "'now' is not a date"),
        ("__import__('os').getcwd()", "not allowed"),
        ("a; DROP TABLE t", "one expression|not an SQL expression"),
        ("SELECT a", "not an SQL expression|not allowed"),
        ("a[1]", "not allowed"),
        ("t.*", "not allowed"),
        ("", "one expression|not an SQL expression"),
        ("a +", "not an SQL expression"),
        ("unit cost", "double quotes"),
        ("name = 'Ann", "quote left open"),
        ("LOWR(name)", "Did you mean LOWER"),
        ("ROUND(a, 1, 2)", "does not take 3 arguments"),
        ("a * 'two'", "'two' is not a number"),
        ("CAST(a AS JSON)", "CAST takes"),
        ("DATE_TRUNC('fortnight', start)", "Unknown unit 'fortnight'"),
        ("REGEXP_MATCHES(name, '(')", "cannot be worked out"),
        ("name LIKE other", "must be a constant"),
        ("LPAD(name, 2000000000)", "256 characters at most"),
        pytest.param("REPLACE(" * 4 + "'a'" + f", 'a', '{'a' * 200}')" * 4, "longer than the limit", id="growing"),
        pytest.param("(" * 2000 + "a" + ")" * 2000, "too deeply|not an SQL expression", id="deep"),
        pytest.param("+".join("a" * 200), "too deeply", id="long"),
    ],
)
def test_a_bad_or_unsafe_expression_is_refused_before_any_data_is_read(sql, message):
    config = {"steps": [{"filter": "b > 0"}, {"derive": {"new": sql}}], "output_features": [{"name": "y"}]}
    with pytest.raises(ConfigError, match=rf"^steps\[1\] \(derive 'new'\).*({message})"):
        feedline.LocalBackend().preprocess("absent.csv", config)
