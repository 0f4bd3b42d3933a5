import numpy as np
import pytest
import torch
from torch.nn import functional

from feedline.errors import ConfigError
from feedline.models import Objective
from tests.fitting import fitted

SPAM = fitted("binary", ["yes", "no"], name="spam")
PRICE = fitted("number", [10, 20, 30], name="price")
KIND = fitted("category", ["a", "a", "b"], name="kind")
OUTPUT = {
    "spam": torch.tensor([[2.0], [-1.0]]),
    "price": torch.tensor([1.0, -0.5]),
    "kind": torch.tensor([[9.0, 1.0, 2.0], [0.0, 3.0, 0.0]]),
}
BATCH = {"spam": torch.tensor([1.0, 1.0]), "price": torch.tensor([0.0, 0.5]), "kind": torch.tensor([1, 2])}


def test_the_loss_is_the_sum_of_each_outputs_own():
    expected = functional.binary_cross_entropy_with_logits(OUTPUT["spam"][:, 0], BATCH["spam"])
    expected += functional.cross_entropy(OUTPUT["kind"], BATCH["kind"])
    assert Objective([SPAM, PRICE, KIND]).loss(OUTPUT, BATCH) == pytest.approx(expected + 1)
    assert Objective([SPAM, PRICE, KIND], {"price": lambda o, t: (o * t).mean()}).loss(OUTPUT, BATCH) == pytest.approx(
        expected - 0.125
    )


def test_no_rows_give_zero_gradients():
    weight = torch.ones(1, requires_grad=True)
    Objective([PRICE]).loss(torch.empty(0) * weight, {"price": torch.empty(0)}).backward()
    assert weight.grad == 0


def test_predictions_are_in_the_users_terms_and_never_unknown():
    found = {name: column.to_pylist() for name, column in Objective([SPAM, PRICE, KIND]).predictions(OUTPUT).items()}
    assert found == {
        "spam_predictions": ["yes", "no"],
        "spam_probability": pytest.approx(1 / (1 + np.exp([-2, 1]))),
        "price_predictions": [30, 15],
        "kind_predictions": ["b", "a"],
        "kind_probability": pytest.approx(OUTPUT["kind"].softmax(1)[[0, 1], [2, 1]].tolist()),
    }


def test_unknown_is_predicted_where_training_rows_had_it():
    capped = fitted("category", ["a", "a", "b", "b", "c"], name="kind", most_common=2)
    assert Objective([capped]).predictions(OUTPUT["kind"])["kind_predictions"].to_pylist() == ["<UNK>", "a"]


def test_a_network_trained_on_probabilities_is_read_as_one():
    found = Objective([SPAM], torch.nn.BCELoss()).predictions(torch.tensor([0.25, 1.0]))
    assert found["spam_predictions"].to_pylist() == ["no", "yes"]
    assert found["spam_probability"].to_pylist() == pytest.approx([0.25, 1])


@pytest.mark.parametrize(
    ("outputs", "returned", "message"),
    [
        ([SPAM, PRICE], torch.zeros(2), "dict with a tensor for each of 'spam', 'price'"),
        ([SPAM], {"ham": torch.zeros(2)}, "no tensor for the output 'spam'; its keys are 'ham'"),
        ([SPAM], torch.zeros(2, 2), r"shape \(rows,\), but it has \(2, 2\)"),
        ([KIND], torch.zeros(2, 2), r"shape \(rows, 3\)"),
        ([PRICE], torch.zeros(1), "1 rows of 'price' for a batch of 2"),
    ],
)
def test_a_wrong_output_is_explained(outputs, returned, message):
    with pytest.raises(ConfigError, match=message):
        Objective(outputs).loss(returned, BATCH)


def test_wrong_arguments_are_explained():
    with pytest.raises(ConfigError, match="Did you mean 'spam'"):
        Objective([SPAM], {"spm": functional.l1_loss})
    with pytest.raises(ConfigError, match="date feature, which cannot be an output"):
        Objective([fitted("date", ["2020-01-01"])])
