"""The networks' modules, on every type of feature."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch

from feedline.models import DefaultNetwork, Objective, Scores
from feedline.models.network._ensemble import EnsembleNetwork
from feedline.preprocessing.features._base import Feature, TensorSpec
from tests.every_type import CELLS, every_type, picture, sound, tone
from tests.fitting import fitted, tensors


def network_for(inputs, outputs, version=1, sample=None):
    torch.manual_seed(0)
    preprocessor = SimpleNamespace(inputs=inputs, outputs=outputs)
    if version == 1:
        return DefaultNetwork(preprocessor)
    network = EnsembleNetwork(preprocessor, members=2, width=32, depth=2, dropout=0.1)
    network.columns.fit(sample)
    return network


each_version = pytest.mark.parametrize("version", [1, 2])


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    """Every type as an input, each that can be as an output, all under names that torch refuses for modules."""
    frame, config = every_type(tmp_path_factory.mktemp("media"))
    inputs, batch = [], {}
    for entry in [*config["input_features"], {"type": "audio", "preprocessing": {"type": "raw"}}]:
        values = pa.array(frame[entry["type"]], from_pandas=True)
        inputs.append(fitted(entry["type"], values, name=f"a. {len(inputs)}", **entry["preprocessing"]))
        batch[inputs[-1].name] = torch.tensor(tensors(inputs[-1], values))
    outputs = [feature for feature in inputs if type(feature).decode is not Feature.decode]
    return inputs, outputs, batch


@each_version
def test_a_rows_output_depends_on_that_row_alone(everything, version):
    inputs, outputs, batch = everything
    network = network_for(inputs, outputs, version, batch).train()
    whole = network(batch)
    for rows in (slice(0, 0), slice(2, 3), slice(11, 12), slice(38, 39), slice(5, 30)):
        part = network({name: values[rows] for name, values in batch.items()})
        torch.testing.assert_close(part, {name: values[rows] for name, values in whole.items()})


@pytest.mark.parametrize("rows", [0, 60])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@each_version
def test_every_parameter_gets_a_gradient(everything, rows, dtype, version):
    inputs, outputs, batch = everything
    network = network_for(inputs, outputs, version, batch).to(dtype)
    batch = {name: values[:rows] for name, values in batch.items()}
    objective = Objective(outputs)
    objective.loss(network(batch), batch).backward()
    assert {bool(each.grad.abs().sum() > 0) for each in network.parameters()} == {rows > 0}
    assert {len(column) for column in objective.predictions(network(batch)).values()} == {rows}


def test_weights_and_features_rebuild_the_network(everything):
    inputs, outputs, batch = everything
    first, second = network_for(inputs, outputs), DefaultNetwork(SimpleNamespace(inputs=inputs, outputs=outputs))
    second.load_state_dict(first.state_dict())
    torch.testing.assert_close(second(batch), first(batch), rtol=0, atol=0)


@each_version
def test_extreme_numbers_give_finite_outputs(version):
    inputs = [fitted("number", [1, 2, 3], normalization=None), fitted("number", [5, 5], name="same")]
    values = torch.tensor([3e38, -3e38, 0])
    network = network_for(inputs, inputs[:1], version, {"x": torch.tensor([1.0, 2, 3]), "same": torch.zeros(3)})
    assert network({"x": values, "same": values})["x"].isfinite().all()


def test_a_users_own_type_gets_an_encoder():
    class Board(Feature):
        spec = TensorSpec("int8", (3, 3))

        def encode(self, values):
            return np.zeros((len(values), 3, 3), np.int8)

    network = network_for([Board("x", "x", "board", None)], [fitted("binary", [True, False], name="y")])
    assert network({"x": torch.ones(4, 3, 3, dtype=torch.int8)})["y"].shape == (4,)


def trained_metrics(feature, values, output, targets, steps=60):
    """Train on the first three quarters of the rows, and score the rest."""
    batch = {"x": torch.tensor(tensors(feature, values)), "y": torch.tensor(tensors(output, targets))}
    cut = len(values) * 3 // 4
    train, test = ({name: rows[part] for name, rows in batch.items()} for part in (slice(cut), slice(cut, None)))
    network, objective = network_for([feature], [output]), Objective([output])
    optimizer = torch.optim.AdamW(network.parameters(), 3e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        objective.loss(network(train), train).backward()
        optimizer.step()
    scores = Scores(objective)
    scores.add(network(test), test)
    return scores.result()["y"]


def striped(random, upright):
    pixels = random.integers(0, 120, (12, 12), np.uint8)
    pixels[:, random.integers(12)] = 255
    return picture(pixels if upright else pixels.T)


def beep(random, high):
    return sound(tone(random.uniform(900, 1100) * (1 + high), 0.1) + random.normal(0, 0.05, 800))


SOUNDS = {"audio_file_length_limit_in_s": 0.15}
EXAMPLES = [
    ("image", striped, {}),
    ("audio", beep, SOUNDS),
    ("audio", beep, SOUNDS | {"type": "raw"}),
    ("audio", beep, SOUNDS | {"type": "stft"}),
    ("text", lambda random, yes: f"w{random.integers(9)} " + ("dog bites man" if yes else "man bites dog"), {}),
    ("set", lambda random, yes: [f"w{random.integers(9)}", str(yes)], {}),
    ("vector", lambda random, yes: random.normal([1e6, 1e6 + 600 * yes], 100), {}),
    ("timeseries", lambda random, yes: np.roll([0] * 20 + ([5, -5] if yes else [-5, 5]), random.integers(20)), {}),
    ("timeseries", lambda random, yes: random.normal(1013 + 4 * yes, 0.5, random.integers(3, 20)), {}),
    ("date", lambda random, yes: str(np.datetime64("2020-01-04") + 7 * random.integers(200) + yes), {}),
    ("h3", lambda random, yes: CELLS[yes], {}),
    (
        "number",
        lambda random, yes: 3103 if yes else random.choice([0, 2600, 3600, 99_999], p=[0.3, 0.3, 0.3, 0.1]),
        {"normalization": None},
    ),
]


@pytest.mark.parametrize(("kind", "make", "options"), EXAMPLES, ids=[example[0] for example in EXAMPLES])
def test_it_learns_from_each_type(kind, make, options):
    random = np.random.default_rng(0)
    labels = random.integers(0, 2, 160).tolist()
    values = [make(random, label) for label in labels]
    feature, output = fitted(kind, values, **options), fitted("binary", labels, name="y")
    assert trained_metrics(feature, values, output, labels)["accuracy"] >= 0.9


@pytest.mark.parametrize(
    ("kind", "answers", "options", "metric", "best"),
    [
        ("number", [1e6, 1.1e6], {"normalization": None}, "r2", 1),
        ("category", ["a", "b"], {}, "accuracy", 1),
        ("set", ["a b", "b c"], {}, "jaccard", 1),
        ("text", ["a b c", "c a"], {}, "sequence_accuracy", 1),
        ("vector", ["1 2", "3 -1"], {}, "rmse", 0),
    ],
)
def test_it_learns_each_type_of_output(kind, answers, options, metric, best):
    values, targets = ["p", "q"] * 8, answers * 8
    found = trained_metrics(fitted("category", values), values, fitted(kind, targets, name="y", **options), targets)
    assert found[metric] == pytest.approx(best, abs=0.1)
