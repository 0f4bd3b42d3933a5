import pytest

import feedline
from feedline.errors import ConfigError, DataError
from tests.tables import feature, mixed_frame

FRAME = mixed_frame(100)
TARGET = {"output_features": [{"name": "label"}]}


def types(data):
    return {each.name: each.type for each in data.preprocessor.features}


def test_the_rest_are_inferred_as_usual(local):
    usual = types(local.preprocess(FRAME, TARGET))
    columns = {"exclude": ["Price"], "types": {"clock": "category", "label": "category", "id": "number"}}
    data = local.preprocess(FRAME, TARGET | {"columns": columns})
    del usual["price"]
    assert types(data) == usual | columns["types"]
    assert not data.from_cache
    assert local.preprocess(FRAME, data.config).digest == data.digest


def test_the_section_wins_over_listed_features(local):
    inputs = [feature("size", "number"), feature("clock", "number", normalization="iq"), feature("price", "number")]
    columns = {"exclude": ["price"], "types": {"clock": "category", "flag": "binary"}}
    data = local.preprocess(FRAME, TARGET | {"input_features": inputs, "columns": columns})
    assert types(data) == {"size": "number", "clock": "category", "flag": "binary", "label": "binary"}


def test_an_excluded_column_still_splits_and_is_not_needed_later(local):
    split = {"split": {"type": "hash", "column": "kind"}}
    data = local.preprocess(FRAME, TARGET | {"columns": {"exclude": ["kind"]}, "preprocessing": split})
    assert data.rows == local.preprocess(FRAME, TARGET | {"preprocessing": split}).rows
    assert data.preprocessor.transform(FRAME.drop(columns="kind")).num_rows == 100


@pytest.mark.parametrize(
    ("columns", "error", "message"),
    [
        ({"exclude": ["prize"]}, DataError, "Cannot exclude 'prize'.*Did you mean 'price'"),
        ({"types": {"prize": "number"}}, DataError, "Cannot set the type of 'prize'"),
        ({"exclude": ["label"]}, ConfigError, "'label' is a target"),
        ({"types": {"price": "categroy"}}, ConfigError, "columns.types: for 'price'.*Did you mean 'category'"),
    ],
)
def test_a_mistake_is_named(local, columns, error, message):
    with pytest.raises(error, match=message):
        local.preprocess(FRAME, feedline.Config.load(TARGET | {"columns": columns}))
