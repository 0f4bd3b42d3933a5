"""For training functions that use torch. Each of these also works in one process, outside any worker."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from feedline._support.extras import require
from feedline._workers import TorchConfig, current
from feedline.errors import ConfigError, TrainingError
from feedline.train._devices import worker_device
from feedline.train._functions._worker import session
from feedline.train.callbacks.profile import TorchWorkerProfiler

__all__ = [
    "TorchConfig",
    "TorchWorkerProfiler",
    "accelerate",
    "backward",
    "enable_reproducibility",
    "get_device",
    "prepare_data_loader",
    "prepare_model",
    "prepare_optimizer",
]


def get_device() -> Any:
    """This worker's GPU, or the CPU."""
    return worker_device()


def prepare_model(
    model: Any, move_to_device: bool = True, wrap_ddp: bool = True, ddp_kwargs: Mapping[str, Any] | None = None
) -> Any:
    """The model, ready to train on this worker.

    Args:
        model: A torch module.
        move_to_device: Whether to move it to this worker's device.
        wrap_ddp: Whether, among several workers, to wrap it in `DistributedDataParallel`.
        ddp_kwargs: For that wrapper.
    """
    torch, device = require("torch", "torch"), get_device()
    from feedline.train._functions._torch import MixedPrecision

    model = model.to(device) if move_to_device else model
    if session().amp:
        model.forward = MixedPrecision(model.forward)
    if not wrap_ddp or current().world_size == 1:
        return model
    if not torch.distributed.is_initialized():
        raise ConfigError(
            'prepare_model shares gradients by torch.distributed, which needs Trainer(backend="torch"). '
            "Under Horovod, pass wrap_ddp=False and use hvd.DistributedOptimizer."
        )
    placed = {"device_ids": [device.index]} if move_to_device and device.type == "cuda" else {}
    return torch.nn.parallel.DistributedDataParallel(model, **placed | dict(ddp_kwargs or {}))


def prepare_data_loader(
    data_loader: Any, add_dist_sampler: bool = True, move_to_device: bool = True, auto_transfer: bool = True
) -> Any:
    """The loader over this worker's share of its rows, reshuffled each epoch if it shuffles.

    Args:
        data_loader: Its batch size is per worker.
        add_dist_sampler: Whether to shard it. Shares are padded with repeated rows, as by `DistributedSampler`.
        move_to_device: Whether batches come on this worker's device.
        auto_transfer: Whether the next batch's copy to a GPU begins before this one is used.
    """
    device, context = get_device(), current()
    from feedline.loader.torch import shard_loader
    from feedline.train._functions._torch import OnDevice

    if add_dist_sampler and context.world_size > 1:
        data_loader = shard_loader(data_loader, context.rank, context.world_size)
    return OnDevice(data_loader, device, auto_transfer) if move_to_device and device.type != "cpu" else data_loader


def accelerate(amp: bool = False) -> None:
    """Choose the precision of the models that are prepared from now on.

    Args:
        amp: Whether their forward passes run in bfloat16.
    """
    require("torch", "torch")
    if session().job and session().amp is not None:
        raise TrainingError("accelerate has already been called. Call it once, before prepare_model.")
    session().amp = amp


def prepare_optimizer(optimizer: Any) -> Any:
    """Nothing to do: bfloat16 has float32's range, so mixed precision needs no scaling.

    Args:
        optimizer: It is returned as it is.
    """
    require("torch", "torch")
    return optimizer


def backward(tensor: Any) -> None:
    """Compute gradients, with no scaling.

    Args:
        tensor: The loss.
    """
    require("torch", "torch")
    tensor.backward()


def enable_reproducibility(seed: int = 0) -> None:
    """Seed the generators, and have torch choose deterministic algorithms.

    Args:
        seed: For Python, NumPy and torch.
    """
    torch = require("torch", "torch")
    from feedline._support.randomness import seed_everything

    seed_everything(seed)
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cudnn.benchmark = False
    torch.use_deterministic_algorithms(True)
