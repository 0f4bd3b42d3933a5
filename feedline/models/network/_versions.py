"""The versions of the model type `network`. The latest is registered, and lists the others as `earlier_versions`."""

from typing import Any

from feedline.models._registry import register_model
from feedline.models._torch import TorchModel


@register_model("network")
class NetworkV1(TorchModel):
    """`DefaultNetwork`: two hidden layers over an encoder for each input."""

    version = 1
    learning_rate = 3e-3

    def create_module(self) -> Any:
        from feedline.models.network._network import DefaultNetwork

        return DefaultNetwork(self.preprocessor)
