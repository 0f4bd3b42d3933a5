"""Numbers, categories and binary values, from a table to their tensors."""

import numpy as np
import pandas as pd
import pytest

from feedline.errors import DataError, FeedlineWarning
from tests.tables import ALL_TRAIN, config, feature, split, tensor


@pytest.fixture
def encode(local):
    def run(type, values, **options):
        settings = config(feature("x", type, **options), preprocessing=ALL_TRAIN)
        data = local.preprocess(pd.DataFrame({"x": values}), settings)
        run.metadata, run.preprocessor = data.preprocessor.metadata["x"], data.preprocessor
        return tensor(data, "x").tolist()

    return run


def test_a_large_offset(encode):
    assert encode("number", 1e9 + np.arange(3)) == [-1, 0, 1]
    assert (encode.metadata["mean"], encode.metadata["std"]) == (1e9 + 1, 1)


@pytest.mark.parametrize(
    ("normalization", "expected"),
    [
        ("minmax", [0, 0.1, 0.2, 0.3, 1]),
        ("log1p", np.log1p([0, 1, 2, 3, 10])),
        ("iq", [-1, -0.5, 0, 0.5, 4]),
        (None, [0, 1, 2, 3, 10]),
    ],
)
def test_normalisations_and_their_inverses(encode, normalization, expected):
    encoded = encode("number", [0, 1, 2, 3, 10], normalization=normalization)
    assert encoded == pytest.approx(expected)
    assert encode.preprocessor.inputs[0].decode(np.array(encoded)).to_pylist() == pytest.approx([0, 1, 2, 3, 10])


@pytest.mark.parametrize(
    ("type", "values", "options", "expected"),
    [
        ("number", [1, 1, 4, None], {}, [1, 1, 4, 0]),
        ("number", [1, 1, 4, None], {"fill_value": -1}, [1, 1, 4, -1]),
        ("number", [1, 1, 4, None], {"missing_value_strategy": "fill_with_mean"}, [1, 1, 4, 2]),
        ("number", [4, 1, 4, 1, None], {"missing_value_strategy": "fill_with_mode"}, [4, 1, 4, 1, 1]),
        ("number", [1, None, 4], {"missing_value_strategy": "drop_row"}, [1, 4]),
        ("category", ["b", "a", "b", None], {}, [1, 2, 1, 0]),
        ("category", ["b", None, None], {"fill_value": "none"}, [2, 1, 1]),
        ("category", ["b", "a", "b", None], {"missing_value_strategy": "fill_with_mode"}, [1, 2, 1, 1]),
        ("category", [None, "a", None, "b", "b"], {"missing_value_strategy": "ffill"}, [1, 2, 2, 1, 1]),
        ("binary", [True, False, None], {}, [1, 0, 0]),
        ("binary", [True, False, None], {"missing_value_strategy": "fill_with_true"}, [1, 0, 1]),
        ("binary", [True, True, False, None], {"missing_value_strategy": "fill_with_mode"}, [1, 1, 0, 1]),
        ("binary", [None, True, None, False], {"missing_value_strategy": "bfill"}, [1, 1, 0, 0]),
    ],
)
def test_missing_values(encode, type, values, options, expected):
    assert encode(type, values, **options, **({"normalization": None} if type == "number" else {})) == expected


def test_outliers(encode):
    values = [0.0] * 10 + [2.0] * 10 + [1000.0]
    assert encode("number", values, normalization=None, outlier_strategy="fill_with_const", fill_value=7)[-2:] == [2, 7]
    clipped = encode("number", values, outlier_strategy="clip", outlier_threshold=2)
    assert clipped[-1] == pytest.approx(2)


@pytest.mark.parametrize("normalization", ["zscore", "minmax", "iq", "log1p", None])
@pytest.mark.parametrize(
    ("values", "concern"),
    [([5, 5, 5], "constant"), ([None] * 3, "no values"), ([1, np.inf, -np.inf, 1e300, -3], "2 infinite")],
)
def test_degenerate_columns_give_finite_tensors_and_a_warning(encode, normalization, values, concern):
    with pytest.warns(FeedlineWarning, match=f"Column 'x' .*{concern}"):
        assert np.isfinite(encode("number", values, normalization=normalization)).all()


def test_categories_keep_their_spelling(local, tmp_path):
    (tmp_path / "codes.csv").write_text("code,n\n007,1\n7,1\n7.0,1\n7,1\nNA,1\nNone,1\n<UNK>,1\n")
    data = local.preprocess(tmp_path / "codes.csv", config(feature("code", "category"), preprocessing=ALL_TRAIN))
    assert data.preprocessor.metadata["code"]["idx2str"] == ["<UNK>", "7", "007", "7.0", "NA", "None"]
    assert tensor(data, "code").tolist() == [2, 1, 3, 1, 4, 5, 0]


def test_what_cannot_be_seen_makes_no_new_category(encode):
    with pytest.warns(FeedlineWarning, match="'Paris', 'PARIS'"):
        codes = encode("category", ["Paris", " Paris ", "Orl\u00e9ans", "Orle\u0301ans", " ", "PARIS"])
    assert codes == [2, 2, 1, 1, 0, 3]
    assert encode.metadata["idx2str"] == ["<UNK>", "Orl\u00e9ans", "Paris", "PARIS"]
    assert [encode.preprocessor.transform_record({"x": x})["x"] for x in ("Paris\t", "Orle\u0301ans")] == [2, 1]


@pytest.mark.parametrize("partitions", [1, 10])
def test_the_cut_goes_by_total_count_and_then_by_value(make_backend, partitions):
    # "spread" is the rarest value in each tenth of the table, and the commonest overall.
    values = [value for part in "jihgfedcba" for value in (part, part, part, "spread")]
    settings = config(feature("x", "category", most_common=3), preprocessing=ALL_TRAIN)
    data = make_backend(parallelism=partitions).preprocess(pd.DataFrame({"x": values}), settings)
    assert data.preprocessor.metadata["x"]["idx2str"] == ["<UNK>", "spread", "a", "b"]


@pytest.mark.parametrize("options", [{}, {"hash_buckets": 1000}])
def test_whole_numbers_are_one_category_however_they_come(encode, tmp_path, options):
    big = 2**53 + 1
    indexes = encode("category", [7, 7, 10, big, big - 1], **options)
    assert len(set(indexes)) == 4
    (tmp_path / "new.csv").write_text(f"x,y\n10,1\n7.0,1\n,1\n{big},1\n")
    assert encode.preprocessor.transform(tmp_path / "new.csv")["x"].to_pylist() == [
        indexes[2],
        indexes[0],
        0,
        indexes[3],
    ]
    assert encode.preprocessor.transform(pd.DataFrame({"x": [10, None]}))["x"].to_pylist() == [indexes[2], 0]


def test_binary_spellings(encode):
    assert encode("binary", ["yes", "Yes", "Y", "True", "1", "1.0", "no", "0.0", " F"]) == [1] * 6 + [0] * 3
    assert encode("binary", ["<=50K", ">50K"]) == [0, 1]
    assert encode("binary", [2, 10]) == [0, 1]
    assert encode("binary", ["spam", "ham"], fallback_true_label="ham") == [0, 1]
    with pytest.raises(DataError, match="more than two values: 'maybe', 'no', 'yes'"):
        encode("binary", ["yes", "no", "maybe"])


def test_a_binary_value_found_only_in_test_is_an_error(backend):
    frame = pd.DataFrame({"x": [">50K", "<=50K", ">50K."], "split": [0, 0, 2]})
    with pytest.raises(DataError, match=r"row 3 .*'x': '>50K\.' is neither .* '<=50K', '>50K'"):
        backend.preprocess(frame, config(feature("x", "binary"), preprocessing=split(type="fixed")))


def test_a_missing_label_drops_its_row_but_not_at_prediction(backend):
    frame = pd.DataFrame({"x": np.arange(12.0), "y": [None, 1.0, None, *range(9)]})
    data = backend.preprocess(frame, config(feature("x", "number"), outputs=[feature("y", "number")]))
    assert (data.rows, data.dropped) == ({"train": 7, "validation": 1, "test": 2}, {"missing y": 2})
    assert data.preprocessor.transform(frame).num_rows == 12


def test_a_bad_number_is_named_or_dropped(backend, tmp_path):
    path = tmp_path / "bad.csv"
    path.write_text("x,y\n" + "1,2\n3,4\n" * 20 + "5,abc\n6,7,8\n" + "def,1\n")
    settings = config(feature("x", "number"), feature("y", "number"))
    with pytest.raises(DataError, match=r"bad\.csv, line 42, column 'y': 'abc' is not a number.*on_bad_rows"):
        backend.preprocess(path, settings)
    data = backend.preprocess(path, settings | {"source": {"on_bad_rows": "drop"}})
    assert data.dropped == {"malformed": 1, "unreadable x": 1, "unreadable y": 1}
    assert sum(data.rows.values()) == 40


def test_many_columns(local):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 200))).add_prefix("x")
    data = local.preprocess(frame, config(*(feature(name, "number") for name in frame), preprocessing=ALL_TRAIN))
    expected = (frame - frame.mean()) / frame.std()
    np.testing.assert_allclose(data.train.to_arrow().drop_columns("__row__").to_pandas(), expected, atol=1e-6)
