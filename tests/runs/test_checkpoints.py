import collections
import json
import math

import numpy as np
import pytest
import safetensors.torch
import torch

from feedline._storage import Location
from feedline.errors import CacheError, ConfigError, FeedlineWarning
from feedline.runs import Checkpoint, CheckpointStore
from feedline.runs._state import decode_state, encode_state


def round_trip(state, **options):
    return decode_state(encode_state(state, **options), "here", **options)


@pytest.mark.parametrize(
    "value",
    [
        None,
        2**70,
        0.1 + 0.2,
        -math.inf,
        "naïve",
        b"\x00\xff",
        (1, [2, (3,)]),
        {1, 2},
        {0: "int", "0": "text", (1, 2): "tuple", "type": "dict"},
        collections.Counter({30: 1, 80: 2}),
        collections.OrderedDict(b=1, a=2),
        np.float32(0.1),
        np.float64(0.1),
        np.datetime64("2020-01-01"),
    ],
    ids=repr,
)
def test_plain_values_come_back_as_they_were(value):
    back = round_trip({"value": value})["value"]
    assert (back, type(back)) == (value, type(value))


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6).reshape(2, 3).T,
        np.array(1.5),
        np.empty((0, 3)),
        np.array(["a", "bc"]),
        np.array([1j]),
        np.array([1], ">i4"),
    ],
    ids=repr,
)
def test_arrays_keep_type_and_shape(array):
    back = round_trip([array])[0]
    np.testing.assert_array_equal(back, array, strict=True)
    assert back.flags.writeable


@pytest.mark.parametrize(
    "tensor",
    [
        torch.arange(6.0).reshape(2, 3).T,
        torch.tensor(3),
        torch.tensor([1.5, -2], dtype=torch.bfloat16),
        torch.tensor([True, False]),
        torch.eye(3).to_sparse(1),
        torch.nn.Parameter(torch.ones(2)),
    ],
)
def test_tensors_keep_type_and_shape(tensor):
    torch.testing.assert_close(
        round_trip({"a": {"b": tensor}, "a/b": torch.zeros(1)})["a"]["b"], tensor, rtol=0, atol=0
    )


def test_weights_are_an_ordinary_safetensors_file_even_when_tied():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    model[1].weight = model[0].weight
    torch.testing.assert_close(safetensors.torch.load(encode_state(model.state_dict())), dict(model.state_dict()))
    assert round_trip(model.state_dict())._metadata == model.state_dict()._metadata


def test_other_objects_need_permission_both_ways():
    with pytest.raises(ConfigError, match=r"'outer/0' is a range.*allow_pickle"):
        encode_state({"outer": [range(3)]})
    assert round_trip([range(3)], allow_pickle=True) == [range(3)]
    with pytest.raises(ConfigError, match="loading one runs code"):
        decode_state(encode_state([range(3)], allow_pickle=True), "here")


@pytest.mark.parametrize("data", [b"", b"not a checkpoint", encode_state([np.ones(9)])[:-1]], ids=len)
def test_other_bytes_are_refused(data):
    with pytest.raises(CacheError, match="here is damaged"):
        decode_state(data, "here")


@pytest.fixture(params=["file", "memory"])
def store(request, tmp_path):
    store = CheckpointStore(Location.of(f"{request.param}://{tmp_path}/checkpoints"))
    for step in (2, 10):
        store.save(step, Checkpoint.of({"weights": np.full(3, step)}, {"step": step}))
    return store


def test_the_latest_is_by_number_and_ignores_an_unfinished_write(store):
    (store.location(11) / "state.safetensors").write_bytes(b"half")
    (store.folder / ".step-12.abc.partial" / "state.safetensors").write_bytes(b"half")
    assert store.numbers() == [2, 10]
    assert store.latest().info == {"step": 10}
    assert store.latest().state()["weights"].tolist() == [10, 10, 10]
    store.keep_only([10])
    assert list(store.folder.listing()) == ["step-10"]


def test_a_damaged_checkpoint_gives_way_to_an_earlier_one(store):
    def damage(step):
        file = store.location(step) / "state.safetensors"
        file.write_bytes(file.read_bytes()[:-1] + b"\x01")

    damage(10)
    with pytest.warns(FeedlineWarning, match="step-10 is damaged"):
        assert store.latest().info == {"step": 2}
    damage(2)
    with pytest.warns(FeedlineWarning), pytest.raises(CacheError, match="step-2 is damaged"):
        store.latest()


def test_a_newer_format_is_refused(store):
    manifest = store.location(10) / "checkpoint.json"
    manifest.write_bytes(json.dumps(manifest.read_json() | {"version": 99}).encode())
    with pytest.raises(CacheError, match=r"version 99.*Upgrade"):
        Checkpoint.read(store.location(10))


def test_subclasses_keep_their_type_where_pickles_are_allowed():
    history, masked = collections.defaultdict(list, loss=[1]), np.ma.array([1, 99], mask=[0, 1])
    assert type(round_trip(history)) is dict
    assert round_trip(history, allow_pickle=True)["other"] == []
    assert round_trip(masked, allow_pickle=True).tolist() == [1, None]
    with pytest.raises(ConfigError, match="is a MaskedArray"):
        round_trip({"values": masked})
