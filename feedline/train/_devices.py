"""Moving values to a worker's device, and back for a driver that may have none."""

import io
import sys
from typing import Any

import numpy as np

from feedline._support.extras import loaded, require
from feedline._support.nested import is_packed, map_leaves
from feedline._workers import current


def worker_device() -> Any:
    torch, gpu = require("torch", "torch"), current().gpu
    return torch.device("cpu") if gpu is None else torch.device("cuda", gpu)


def to_device(value: Any, device: Any) -> Any:
    """Nested arrays and tensors as tensors on `device`. Copies to a GPU go through pinned memory and do not block."""
    torch = sys.modules["torch"]

    def move(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf":
            leaf = torch.from_numpy(leaf if leaf.flags.writeable else leaf.copy())
        if not isinstance(leaf, torch.Tensor):
            # A packed sequence knows that its sizes must stay on the CPU.
            return leaf.to(device) if isinstance(leaf, torch.nn.Module) or is_packed(leaf) else leaf
        if leaf.device == device:
            return leaf
        pinning = leaf.is_cpu and device.type == "cuda"
        return leaf.pin_memory().to(device, non_blocking=True) if pinning else leaf.to(device)

    return map_leaves(move, value)


def for_driver(value: Any) -> Any:
    """`value` or, on a worker that uses a GPU, a copy whose tensors are all on the CPU, whatever holds them."""
    torch = loaded("torch")
    if not (torch and torch.cuda.is_initialized()):
        return value
    torch.save(value, buffer := io.BytesIO(), pickle_module=require("ray.cloudpickle", "ray"))
    buffer.seek(0)
    return torch.load(buffer, map_location="cpu", weights_only=False)
