"""What `preprocess` returns."""

import html
from collections.abc import Mapping
from dataclasses import dataclass

from feedline._support.hashing import json_digest
from feedline.loader._dataset import Dataset
from feedline.preprocessing import Config, Preprocessor


@dataclass(frozen=True, eq=False, repr=False)
class PreparedData:
    train: Dataset
    validation: Dataset
    test: Dataset
    preprocessor: Preprocessor
    config: Config
    """The config, with every inferred feature filled in."""
    from_cache: bool
    dropped: Mapping[str, int]
    """How many of the source's rows were left out, by reason."""
    notes: tuple[str, ...]
    """How the source was read, and which columns inference left out."""

    @property
    def digest(self) -> str:
        """Of the fitted statistics and every part's tensors. It is the same on every engine and in every format."""
        return json_digest([part.digest for part in (self.train, self.validation, self.test)])

    @property
    def rows(self) -> dict[str, int]:
        return {part.name: len(part) for part in (self.train, self.validation, self.test)}

    def __repr__(self) -> str:
        return f"<PreparedData: {self._sizes()}; {len(self.preprocessor.features)} features; digest {self.digest}>"

    def _repr_html_(self) -> str:
        roles = (("input", self.preprocessor.inputs), ("output", self.preprocessor.outputs))
        cells = [
            (feature.name, role, feature.type, f"{feature.spec.dtype} {('rows', *feature.spec.shape)}".replace("'", ""))
            for role, features in roles
            for feature in features
        ]
        body = "".join("<tr>" + "".join(f"<td>{html.escape(cell)}</td>" for cell in row) + "</tr>" for row in cells)
        notes = "".join(f"<li>{html.escape(note)}</li>" for note in self.notes)
        return (
            f"<p><b>Prepared data</b>: {self._sizes()}. Digest <code>{self.digest}</code></p>"
            f"<table><tr><th>Feature</th><th>Role</th><th>Type</th><th>Tensor</th></tr>{body}</table><ul>{notes}</ul>"
        )

    def _sizes(self) -> str:
        return ", ".join(f"{rows:,} {name}" for name, rows in self.rows.items()) + " rows"
