"""The model type of an exported network."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline._support.onnx import open_session
from feedline.errors import ConfigError
from feedline.metrics import Decoder
from feedline.models._model import Batch, Model, Training
from feedline.models._registry import register_model

ONNX_TYPE = "onnx"


@register_model(ONNX_TYPE)
class OnnxModel(Model):
    """A graph whose inputs `input_0`, `input_1`, ... and whose outputs are in the order of the preprocessor's."""

    def fit(self, training: Training) -> None:
        raise ConfigError(f"The model type {ONNX_TYPE!r} is what `feedline export` writes. It cannot be trained.")

    def score(self, batch: Batch) -> dict[str, np.ndarray]:
        outputs = self._session.run(None, {own: batch[name] for own, name in self._inputs.items()})
        outputs = map(np.atleast_1d, outputs)  # A bare `.squeeze()` also removes the rows' axis from a batch of one.
        return {feature.name: output for feature, output in zip(self.preprocessor.outputs, outputs, strict=True)}

    def decoder(self) -> Decoder:
        return Decoder(
            self.preprocessor.outputs, self.metadata.get("probabilities", ()), self.metadata.get("calibration")
        )

    def save(self) -> dict[str, bytes]:
        return {"graph": self._graph}

    def load(self, state: Any) -> None:
        self._graph = bytes(state["graph"])
        self._session = open_session(self._graph)
        names = {f"input_{index}": feature.name for index, feature in enumerate(self.preprocessor.inputs)}
        self._inputs = {each.name: names[each.name] for each in self._session.get_inputs()}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_session"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_graph" in state:
            self._session = open_session(self._graph)
