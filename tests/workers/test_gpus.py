"""What a machine without a GPU can show of the choices that are made for them."""

import os

import pytest

from feedline._workers import show_gpus
from feedline._workers._actor import Host
from feedline._workers._ddp import default_library
from feedline.backends._frameworks import Setup


@pytest.mark.parametrize(
    ("places", "library"),
    [
        ([("a", ()), ("a", ())], "gloo"),
        ([("a", ("0",)), ("a", ("1",))], "nccl"),
        ([("a", ("0",)), ("b", ("0",))], "nccl"),
        ([("a", ("0",)), ("a", ("0",))], "gloo"),
    ],
)
def test_nccl_is_only_for_workers_with_a_gpu_each(places, library):
    assert default_library([Host(node, "", "", 0, gpus) for node, gpus in places]) == library


def test_rocm_s_variable_is_kept_in_step_where_it_is_set(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    monkeypatch.delenv("HIP_VISIBLE_DEVICES", raising=False)
    show_gpus([0, 1])
    assert "HIP_VISIBLE_DEVICES" not in os.environ
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    show_gpus([1, 2])
    assert os.environ["CUDA_VISIBLE_DEVICES"] == os.environ["HIP_VISIBLE_DEVICES"] == "1,2"


@pytest.mark.parametrize(
    ("gpus", "visible"), [(-1, ""), ("-1", ""), ([-1], ""), (0, "0"), ("0,2", "0,2"), ([1, 3], "1,3")]
)
def test_each_spelling_of_gpus(monkeypatch, gpus, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    Setup(gpus=gpus).torch()
    assert os.environ["CUDA_VISIBLE_DEVICES"] == visible
