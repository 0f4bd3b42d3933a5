"""Training lets go of its largest arrays as soon as it can, without waiting for the garbage collector."""

import gc
import weakref

import numpy as np
import pytest

from feedline.loader import _stream
from feedline.models.gbm import _xgboost
from feedline.models.gbm._bins import Binning
from feedline.train import Callback
from tests.train.problem import prepare, trainer


@pytest.fixture(autouse=True)
def _no_collection():
    gc.disable()
    yield
    gc.enable()


def test_our_copy_of_the_bins_goes_once_xgboost_has_its_own():
    bins = np.ones((100, 2), np.uint8)
    ours = weakref.ref(bins)
    matrix = _xgboost.matrix_of([bins], Binning(0, sizes=[3, 3]), 1, lambda: None)
    del bins
    assert matrix.num_row() == 100
    assert ours() is None


def test_no_epoch_s_shuffled_window_is_held_during_validation(tmp_path, monkeypatch):
    shuffled, held = weakref.WeakSet(), {"training": [], "validation": []}

    class Window(_stream._Window):
        def __init__(self, stored, order, readers):
            super().__init__(stored, order, readers)
            if order.key is not None:
                shuffled.add(self)

    class Watching(Callback):
        def before_train_iter(self, runner):
            held["training"].append(len(shuffled))

        def after_val_iter(self, runner):
            held["validation"].append(len(shuffled))

    monkeypatch.setattr(_stream, "_Window", Window)
    data = prepare(tmp_path)
    assert len(trainer(callbacks=[Watching()]).train(data.train, data.validation)) > 1
    assert set(held["training"]) == {1}
    assert set(held["validation"]) == {0}
