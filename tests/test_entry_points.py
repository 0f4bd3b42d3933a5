"""A distribution on the path, laid out as pip installs it, whose plug-ins nothing imports or registers."""

import json

import pytest

from tests.cluster import run_script

PLUGINS = """
import numpy as np
import feedline
from feedline.engine import PandasEngine
from feedline.preprocessing import FeatureOptions, TensorSpec
from feedline.split import Splitter

class Engine(PandasEngine):
    pass

class Backend(feedline.Backend):
    pass

class LengthOptions(FeatureOptions):
    scale: int = 1

class Length(feedline.Feature):
    Options = LengthOptions
    spec = TensorSpec("float32")

    def encode(self, values):
        return np.array([len(each) * self.options.scale for each in values.to_pylist()], np.float32)

class ShortWordsTest(Splitter):
    required_columns = ["word"]

    def keys(self, rows, spellings):
        return np.array([2 if len(each) < 3 else 0 for each in rows["word"].to_pylist()], np.int8)
"""
ENTRY_POINTS = """
[feedline.engines]
acme = acme_plugins:Engine
[feedline.backends]
acme = acme_plugins:Backend
[feedline.features]
length = acme_plugins:Length
[feedline.splitters]
short = acme_plugins:ShortWordsTest
"""
USER = """
import json, sys
import pandas as pd
import feedline
from feedline.cli._schema import config_schema

sys.path.append("site")
feedline.LocalBackend()
assert "acme_plugins" not in sys.modules

backend = feedline.initialize_backend({"type": "acme", "processor": "acme"})
config = {
    "input_features": [{"name": "word", "type": "length", "preprocessing": {"scale": 10}}],
    "preprocessing": {"split": {"type": "short"}},
}
data = backend.preprocess(pd.DataFrame({"word": ["a", "three", "of", "four"]}), config)
print(json.dumps({
    "modules": [type(backend).__module__, type(backend.df_engine).__module__],
    "tensors": [part.to_arrow()["word"].to_pylist() for part in (data.train, data.test)],
    "in the schema": "scale" in config_schema()["$defs"]["LengthOptions"]["properties"],
}))
"""


@pytest.mark.distributed
def test_each_kind_of_plug_in_loads_by_name_when_first_used(tmp_path):
    info = tmp_path / "site" / "acme_plugins-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-plugins\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    (info.parent / "acme_plugins.py").write_text(PLUGINS)
    assert json.loads(run_script(tmp_path, USER).stdout) == {
        "modules": ["acme_plugins", "acme_plugins"],
        "tensors": [[50, 40], [10, 20]],
        "in the schema": True,
    }
