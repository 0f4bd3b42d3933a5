from pathlib import Path

import jsonschema
import pytest
import yaml

import feedline
from feedline.errors import ConfigError
from feedline.models import TrainerSettings
from tests.cli.report.runs import command
from tests.every_type import every_type
from tests.tables import MIXED, config, feature, split

pytestmark = pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.yaml"))
X = feature("x", "number")


@pytest.fixture(scope="module")
def validator():
    schema = command("schema")
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def load(settings):
    TrainerSettings.parse(feedline.Config.load(settings).trainer, "trainer")


@pytest.mark.parametrize(
    "settings",
    [
        MIXED,
        *(yaml.safe_load(file.read_text()) for file in EXAMPLES),
        {"output_features": [{"name": 14}], "source": {"na_values": ["?", -999], "sheet": 0}, "trainer": None},
        config(feature("x", "number", normalization=None), trainer={"batch_size": "auto", "train_steps": 9}),
        config(X, preprocessing=split(probabilities=[0.8, 0.1, 0.1]), backend="ray"),
        config(X, preprocessing=split(type="hash", column="user"), backend={"type": "dask", "address": None}),
        config(X, defaults={"text": {"preprocessing": {"lowercase": True}, "encoder": {"type": "rnn"}}}),
    ],
)
def test_what_feedline_takes_is_valid(validator, settings):
    load(settings)
    validator.validate(settings)


@pytest.mark.parametrize(
    "settings",
    [
        config(X, preprocesing={}),
        config({"type": "number"}),
        config(feature("x", "numbr")),
        config(feature("x", "number", normalization="z")),
        config(feature("x", "number", most_common=5)),
        config(feature("x", "category", most_common=0)),
        config(X, outputs=[feature("y", "binary", lowercase=True)]),
        config(X, defaults={"numbr": {}}),
        config(X, defaults={"number": {"preprocessing": {"tokenizer": "space"}}}),
        config(X, preprocessing=split(type="randm")),
        config(X, preprocessing=split(type="hash")),
        config(X, preprocessing=split(column="x")),
        config(X, preprocessing={"sample_ratio": 2}),
        config(X, source={"date_order": "ymd"}),
        config(X, trainer={"epoch": 3}),
    ],
)
def test_what_feedline_refuses_is_invalid(validator, settings):
    with pytest.raises(ConfigError):
        load(settings)
    assert not validator.is_valid(settings)


def test_every_types_defaults_are_valid_when_spelled_out(validator, tmp_path):
    loaded = feedline.Config.load(every_type(tmp_path)[1])
    built = map(loaded._build, loaded.input_features)
    validator.validate(
        config(
            *(feature(each.name, each.type) | {"preprocessing": each.options.model_dump(mode="json")} for each in built)
        )
    )
