"""What the built-in model types cost as the rows and a vocabulary grow, and how soon the network is good."""

import numpy as np
import pyarrow as pa

from benchmarks.clicks import prepared
from benchmarks.training import BATCH, ROWS
from feedline import LocalBackend

_KEYED_ROWS = 500_000


def _trained(data, **settings):
    trainer = LocalBackend().create_trainer(**settings)
    return trainer, trainer.train(data.train, data.validation)


def _import_torch():
    import torch._dynamo  # noqa: F401 (the first optimizer imports it)


def one_epoch(folder, model, rows):
    """On the clicks, for its peak memory. `bins_mb` is a byte for each row and column that the trees see."""
    data = prepared(rows)
    yield
    trainer, (epoch,) = _trained(data, model=model, epochs=1)
    columns = trainer.get_model().booster.num_features() if model == "gbm" else 0
    yield {"bins_mb": columns * (len(data.train) + len(data.validation)) / 2**20}
    assert epoch["validation"]["label"]["roc_auc"] > 0.7


def vocabulary(folder, size):
    """The same rows and steps, with a key of `size` values."""
    _import_torch()
    random = np.random.default_rng(0)
    numbers = {f"n{at}": random.normal(size=_KEYED_ROWS) for at in range(4)}
    table = pa.table({"key": random.permutation(_KEYED_ROWS) % size, **numbers, "label": numbers["n0"] > 0})
    key = {"name": "key", "type": "category", "preprocessing": {"most_common": size}}
    config = {
        "input_features": [key, *({"name": name, "type": "number"} for name in numbers)],
        "output_features": [{"name": "label", "type": "binary"}],
    }
    data = LocalBackend(cache_dir=folder).preprocess(training_set=table, config=config)
    assert data.preprocessor.metadata["key"]["vocab_size"] == size + 1
    yield
    _, (epoch,) = _trained(data, epochs=1, batch_size=BATCH)
    yield {"epoch": epoch["seconds"]}
    assert epoch["train_loss"] < 0.1


def _first_version(data):
    """The settings that train the released network to its best epoch, and its validation loss there."""
    from feedline.models import DefaultNetwork

    settings = {"model_creator": lambda config: DefaultNetwork(data.preprocessor), "learning_rate": 3e-3}
    best = min(_trained(data, early_stop=1, **settings)[1], key=lambda epoch: epoch["validation_loss"])
    return settings | {"max_steps": best["step"]}, best["validation_loss"]


def to_released_loss(folder, released):
    """The shortest run, in sixteenths of the released network's, that is as good on the clicks' validation rows."""
    _import_torch()
    data = prepared(ROWS)
    settings, goal = _first_version(data)

    def reaches_goal(**settings):
        return min(epoch["validation_loss"] for epoch in _trained(data, **settings)[1]) <= goal

    if not released:
        lengths = (settings["max_steps"] * part // 16 for part in range(4, 65))
        settings = {"max_steps": next(steps for steps in lengths if reaches_goal(max_steps=steps))}
    yield
    reached = reaches_goal(**settings)
    yield {"steps": settings["max_steps"]}
    assert reached
