import numpy as np
import pandas as pd
import pytest

from feedline.cli._report._survey import survey
from tests.every_type import every_type
from tests.tables import MIXED, config, feature, mixed_frame, parts, row_ids, split

pytestmark = pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")

FRAME = mixed_frame(3_000)


def surveyed(backend, frame, settings):
    data = backend.preprocess(frame, settings)
    return data, survey(data, backend.df_engine)


def test_the_figures_are_the_same_on_every_engine(backend, local):
    frame = mixed_frame(70_000)  # two blocks, so that tasks have something to merge
    (ours, found), (theirs, expected) = (surveyed(each, frame, MIXED) for each in (backend, local))
    assert found == expected
    assert ours.preprocessor.census == theirs.preprocessor.census


@pytest.mark.parametrize("normalization", ["zscore", "log1p", "iq"])
@pytest.mark.parametrize("column", ["size", "clock", "price", "id"])
def test_a_histogram_is_numpys_of_the_values_that_are_present(local, column, normalization):
    frame = FRAME.round(1)  # many values then lie exactly on an edge
    if column == "clock" and normalization == "log1p":
        frame["clock"] -= 1e9  # the logarithms of such large numbers do not differ in float32
    data, columns = surveyed(local, frame, config(feature(column, "number", normalization=normalization)))
    distribution = columns[column].distribution
    edges = [float(label.replace(",", "")) for label in distribution.labels]
    assert 8 <= len(edges) <= 42
    for part in parts(data):
        values = frame[column].take(row_ids(part))
        expected, _ = np.histogram(values.dropna().clip(edges[0], edges[-1]), edges)
        assert distribution.counts[part.name] == expected.tolist()
        assert data.preprocessor.census[part.name].missing.get(column, 0) == values.isna().sum()


@pytest.mark.parametrize("strategy", ["fill_with_const", "fill_with_mode"])
def test_missing_unknown_and_rare_categories_are_told_apart(local, strategy):
    data, columns = surveyed(local, FRAME, config(feature("kind", "category", missing_value_strategy=strategy)))
    known, values = (FRAME["kind"].take(row_ids(part)).dropna() for part in (data.train, data.test))
    distribution = columns["kind"].distribution
    assert distribution.labels == [*known.value_counts().index[:6], "(other)"]
    named = [(values == label).sum() for label in distribution.labels[:-1]]
    assert distribution.counts["test"] == [*named, len(values) - sum(named)]
    assert columns["kind"].unknown["test"] == (~values.isin(known)).sum() > 0


def test_the_census_leaves_out_dropped_rows_and_counts_a_repeated_one_once(local):
    frame = FRAME.assign(label=(FRAME["id"] % 5 == 0).astype(float).mask(FRAME["id"] % 3 == 0))
    data, columns = surveyed(local, frame, MIXED | {"preprocessing": {"oversample_minority": 1.0}})
    for part in parts(data):
        census, own = data.preprocessor.census[part.name], frame[["size", "kind"]].take(np.unique(row_ids(part)))
        assert (census.rows, census.missing) == (len(own), own.isna().sum().to_dict())
    assert columns["label"].distribution.counts["train"] == [len(data.train) / 2] * 2


def test_later_dates_get_bars_of_their_own(local):
    frame = pd.DataFrame({"day": pd.date_range("2020-12-18", periods=20).repeat(100)})
    settings = config(feature("day", "date"), preprocessing=split(type="datetime", column="day"))
    distribution = surveyed(local, frame, settings)[1]["day"].distribution
    assert (distribution.labels[0], distribution.labels[-1]) == ("2020-12-18", "2021-01-07")
    assert distribution.counts["train"] == [100] * 14 + [0] * 6
    assert distribution.counts["test"] == [0] * 16 + [100] * 4


@pytest.mark.parametrize("rows", [150, 3_000])
def test_what_a_column_explains(local, rows):
    random = np.random.default_rng(0)
    signal, noise = random.normal(size=(2, rows))
    frame = pd.DataFrame({"y": signal + noise, "half": signal, "nothing": random.normal(size=rows)})
    frame = frame.assign(copy=frame["y"] * -3, sign=frame["y"] > 0, name=np.where(frame["y"] > 0, "up", "down"))
    frame["id"] = [f"row {index}" for index in range(rows)]
    inputs = [feature(name, "number") for name in ("half", "nothing", "copy")]
    inputs += [feature("name", "category"), feature("id", "category")]
    _, columns = surveyed(local, frame, config(*inputs, outputs=[feature("y", "number"), feature("sign", "binary")]))
    assert columns["half"].explains["y"] == pytest.approx(0.5, abs=3 / rows**0.5)
    assert min(*columns["copy"].explains.values(), columns["name"].explains["sign"]) > 0.95
    assert max(*columns["nothing"].explains.values(), *columns["id"].explains.values()) < 0.1


def test_every_type_has_a_distribution(local, tmp_path):
    frame, settings = every_type(tmp_path)
    _, columns = surveyed(local, frame, settings)
    for name, column in columns.items():
        assert sum(map(sum, column.distribution.counts.values())) == frame[name].notna().sum(), name


@pytest.mark.parametrize(
    "values", [[0.0], [-7.5], [None], [1e-300, 3e-300], [-1e308, 1e308], [np.inf, 1, 2], [2.0**62, 2.0**62 + 2048]]
)
def test_extreme_numbers_are_all_counted(local, values):
    frame = pd.DataFrame({"x": pd.Series(values * 30, dtype=float)}).assign(y=lambda each: each["x"].fillna(1))
    _, columns = surveyed(local, frame, config(feature("x", "number"), outputs=[feature("y", "number")]))
    counts = columns["x"].distribution.counts if columns["x"].distribution else {}
    assert sum(map(sum, counts.values())) == frame["x"].notna().sum()


def test_telling_the_commonest_classes_apart_is_no_leak(local):
    random = np.random.default_rng(0)
    y = np.where(random.random(6_000) < 0.3, random.integers(14, size=6_000), random.integers(14, 114, 6_000))
    frame = pd.DataFrame({"some": np.minimum(y, 14), "copy": y, "y": y})
    settings = config(feature("some", "category"), feature("copy", "category"), outputs=[feature("y", "category")])
    _, columns = surveyed(local, frame, settings)
    assert columns["some"].explains["y"] < 0.35
    assert columns["copy"].explains["y"] == 1
