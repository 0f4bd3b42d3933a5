"""torch for this package's modules, or the error that says how to install it."""

from feedline._support.extras import missing_extra

try:
    import torch
    from torch import Tensor, nn
    from torch.nn import functional
except ModuleNotFoundError as error:
    raise missing_extra("torch", "torch") from error

__all__ = ["Tensor", "functional", "nn", "torch"]
