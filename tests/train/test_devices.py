"""What matters on a GPU, as far as a CPU can show it."""

import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_sequence
from torch.utils.data import DataLoader

from feedline.train._devices import for_driver, to_device
from tests.train import problem
from tests.train.estimator.test_batches import Alone, of


def test_the_loss_is_computed_outside_autocast_which_on_a_gpu_refuses_bce_loss(data):
    seen = set()

    class Probability(problem.Net):
        def forward(self, inputs):
            seen.add(("model", torch.is_autocast_enabled("cpu")))
            return super().forward(inputs).sigmoid()

    class Loss(nn.BCELoss):
        def forward(self, output, target):
            seen.add(("loss", torch.is_autocast_enabled("cpu"), output.dtype))
            return super().forward(output, target)

    trainer = problem.trainer(model_creator=Probability, loss_creator=Loss(), use_mixed_precision=True, max_steps=2)
    trainer.train(data.train, data.validation)
    assert ("model", True) in seen
    assert {each for each in seen if each[0] == "loss"} == {("loss", False, torch.float32)}


def test_a_packed_sequence_moves_whole_and_keeps_its_sizes_on_the_cpu():
    (moved,) = to_device([pack_sequence([torch.ones(3, 1), torch.ones(2, 1)])], torch.device("meta"))
    assert (type(moved), moved.data.device.type, moved.batch_sizes.tolist()) == (PackedSequence, "meta", [2, 2, 1])


def test_a_packed_sequence_is_one_argument_with_a_row_for_each_sequence():
    class Recurrent(nn.GRU):
        def __init__(self, config):
            super().__init__(1, 1)

        def forward(self, packed, hidden=None, *unused):
            return super().forward(packed, hidden)[1][0]

    def collate(lengths):
        return pack_sequence([torch.ones(n, 1) for n in lengths], enforce_sorted=False), torch.ones(len(lengths))

    def creator(config, batch_size):
        return DataLoader([2, 5, 3, 7, 1, 4], batch_size, collate_fn=collate)

    alone = Alone(Recurrent, nn.MSELoss)
    assert alone.fit(creator)[0]["num_samples"] == 6
    assert alone.predict(creator).collect()[0]["prediction"].shape == (6,)


def test_a_metric_that_is_a_module_gets_its_tensors_on_the_cpu_whatever_the_model_s_device():
    class Elsewhere(torch.Tensor):
        """Marks whatever is computed from it, until it is copied out of torch."""

    class Model(nn.PReLU):
        def forward(self, x):
            return super().forward(x).as_subclass(Elsewhere)

    class Distance(nn.L1Loss):
        def forward(self, output, target):
            assert (type(output), output.device.type) == (torch.Tensor, "cpu")
            return super().forward(output, target)

    assert Alone(lambda config: Model(), nn.MSELoss, Distance()).evaluate(of([1.0, 2.0], [4, 4]))["Distance"] == 2.5


def test_what_goes_to_the_driver_opens_without_a_gpu(monkeypatch):
    class Holder:
        def __init__(self):
            self.model = nn.Linear(1, 1)

    value = {"loss": torch.ones(1), "holder": Holder()}
    with monkeypatch.context() as on_a_gpu:
        on_a_gpu.setattr(torch.cuda, "is_initialized", lambda: True)
        on_a_gpu.setattr(torch.serialization, "location_tag", lambda storage: "cuda:99")
        as_it_is, copied = pickle.dumps(value["loss"]), for_driver(value)
    with pytest.raises(RuntimeError, match="CUDA"):
        pickle.loads(as_it_is)
    assert pickle.loads(pickle.dumps(copied["loss"])) == 1
    assert torch.equal(copied["holder"].model.weight, value["holder"].model.weight)
