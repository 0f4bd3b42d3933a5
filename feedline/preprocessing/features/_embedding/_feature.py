"""Text as a pretrained model's sentence vector."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._storage import Location
from feedline._table import Spelling, null_where
from feedline.preprocessing.features._base import Feature, Metadata, TensorSpec
from feedline.preprocessing.features._embedding._model import ModelVersion
from feedline.preprocessing.features._pretrained import whole_text
from feedline.preprocessing.features._vocabulary import UNKNOWN


@dataclass(frozen=True)
class EmbeddedText(Feature):
    """A text feature with an `embedding_model`. It is no `TextFeature`, since to a model it is a vector."""

    exported_to: Location | None = field(default=None, repr=False, kw_only=True)
    """The exported run that has the model's files. Never stored."""

    def parse(self, column: pa.Array, spelling: Spelling) -> pa.Array:
        text = pc.utf8_trim_whitespace(whole_text(column, lowercase=self.options.lowercase))
        return null_where(text, pc.equal(text, ""))

    def fit(self) -> Metadata:
        size = self._model.open().size
        # A vector of length 1 has this root mean square, so no pass has to compute the vectors a second time.
        scale = {"encoded_mean": 0.0, "encoded_std": size**-0.5}
        return {"vector_size": size, "embedding_model": self._model.model_dump()} | scale

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec("float32", (self.metadata["vector_size"],))

    def encode(self, values: pa.Array) -> np.ndarray:
        if self.options.fill_value != UNKNOWN:
            values = values.fill_null(self.parse(pa.array([self.options.fill_value]), Spelling())[0])
        coded = values.dictionary_encode()
        vectors = np.zeros((len(coded.dictionary) + 1, *self.spec.shape), np.float32)
        if len(coded.dictionary):
            vectors[:-1] = self._model.open(self.exported_to).embed(coded.dictionary, self.options.token_limit)
        return vectors[coded.indices.fill_null(-1).to_numpy()]

    def definition(self) -> list[object]:
        return [self.version, self._model.revision, self._model.content]

    @property
    def statistics(self) -> Metadata:
        return self.metadata | {"embedding_model": self._model.content}

    def portable_files(self) -> dict[str, bytes]:
        return self._model.portable_files(self.exported_to)

    @cached_property
    def _model(self) -> ModelVersion:
        if self.metadata:
            return ModelVersion.parse(self.metadata["embedding_model"], f"Feature {self.name!r}: embedding_model")
        return ModelVersion.find(self.options.embedding_model)
