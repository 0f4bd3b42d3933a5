"""A small toolkit of its own, built on RayBackend: it brings a feature type, a network and a two-call API.

Feedline reads, splits, fits and caches the data, trains on Ray workers, and predicts on them.

    python examples/toolkit.py [HOST:PORT]
"""

import sys
import tempfile

import numpy as np
import pandas as pd
import torch

import feedline
from feedline.preprocessing import TensorSpec
from feedline.sources import as_numbers


@feedline.register_feature("angle")
class Angle(feedline.Feature):
    """Degrees as a point on a circle, so that 359 lies next to 1."""

    spelled_as = "number"
    spec = TensorSpec("float32", (2,))

    def parse(self, column, spelling):
        return as_numbers(column, spelling)

    def encode(self, values):
        radians = np.radians(values.to_numpy(zero_copy_only=False))
        return np.nan_to_num(np.stack([np.sin(radians), np.cos(radians)], axis=1)).astype(np.float32)


class Network(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(width, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))

    def forward(self, inputs):
        return self.layers(torch.column_stack(list(inputs.values())))[:, 0]


class Regressor:
    """The toolkit's face. It works on any backend."""

    def __init__(self, backend, target, **types):
        self.backend = backend
        self.config = {
            "input_features": [{"name": name, "type": kind} for name, kind in types.items()],
            "output_features": [{"name": target, "type": "number"}],
        }

    def fit(self, source):
        data = self.backend.preprocess(source, self.config)
        width = sum(int(np.prod(feature.spec.shape)) for feature in data.preprocessor.inputs)
        trainer = self.backend.create_trainer(
            model_creator=lambda config: Network(width), epochs=4, batch_size=128, learning_rate=0.02
        )
        trainer.train(data.train, data.validation)
        self.predictor = self.backend.create_predictor(trainer.get_model(), data.preprocessor)
        return self.predictor.batch_evaluation(data.test)

    def predict(self, source):
        return self.backend.df_engine.compute(self.predictor.batch_predict(source))


if __name__ == "__main__":
    random = np.random.default_rng(0)
    wind = pd.DataFrame({"direction": random.uniform(0, 360, 4000), "speed": random.uniform(0, 20, 4000)})
    wind["headwind"] = wind["speed"] * np.cos(np.radians(wind["direction"]))

    # A cluster of several machines needs a cache that they all see, such as s3://bucket/cache.
    address = sys.argv[1] if len(sys.argv) > 1 else None
    with (
        tempfile.TemporaryDirectory() as cache,
        feedline.RayBackend(address=address, trainer={"num_workers": 2}, cache_dir=cache) as backend,
    ):
        model = Regressor(backend, target="headwind", direction="angle", speed="number")
        print(f"test r2: {model.fit(wind)['headwind']['r2']:.3f}")
        print(model.predict(pd.DataFrame({"direction": [0, 90, 180], "speed": 10})))
