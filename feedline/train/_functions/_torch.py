"""What `train.torch` wraps models and loaders in."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import _pytree

from feedline.train._devices import to_device, worker_device


class MixedPrecision:
    """A forward pass in bfloat16, whose outputs are float32 so that any loss takes them."""

    def __init__(self, forward: Callable[..., Any]) -> None:
        self.__wrapped__ = forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with torch.autocast(worker_device().type, torch.bfloat16):
            output = self.__wrapped__(*args, **kwargs)
        return _pytree.tree_map_only(torch.Tensor, _widened, output)


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor


class OnDevice:
    """A loader whose batches are on a device. Its other attributes are the loader's."""

    def __init__(self, loader: Any, device: torch.device, ahead: bool) -> None:
        self._loader, self._device, self._ahead = loader, device, ahead

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        moved = (to_device(batch, self._device) for batch in self._loader)
        if not self._ahead:
            return moved
        return (batch for batch, _ in itertools.pairwise(itertools.chain(moved, [None])))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)
