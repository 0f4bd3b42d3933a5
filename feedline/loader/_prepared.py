"""What `preprocess` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from feedline._storage import Location
from feedline._support.markup import overview, tag
from feedline.cache import Layout, Manifest, StoredRows
from feedline.loader._dataset import Dataset
from feedline.loader._lineage import Lineage, data_digest
from feedline.preprocessing import DATA_SECTIONS, Config, Preprocessor, features_table


@dataclass(frozen=True, eq=False, repr=False)
class PreparedData:
    """The rows of a source as tensors in the cache. It comes from `backend.preprocess` or `backend.append`.

    Attributes:
        train: The rows that the features were fitted on.
        validation: The rows that early stopping watches.
        test: The rows that are held out.
        preprocessor: What encodes later rows in the same way.
        config: The config, with every inferred feature filled in.
        from_cache: Whether the tensors were in the cache already.
        dropped: How many of the source's rows were left out, by reason.
        notes: How the source was read, which columns inference left out, and how many categories a
            preprocessor that was fitted earlier does not know.
    """

    train: Dataset
    validation: Dataset
    test: Dataset
    preprocessor: Preprocessor
    config: Config
    from_cache: bool
    dropped: Mapping[str, int]
    notes: tuple[str, ...]

    @property
    def digest(self) -> str:
        """Of the fitted statistics and every part's tensors. It is the same on every engine and in every format."""
        return data_digest(
            self.preprocessor, (part.stored.part.checksum for part in (self.train, self.validation, self.test))
        )

    @property
    def rows(self) -> dict[str, int]:
        return {part.name: len(part) for part in (self.train, self.validation, self.test)}

    @property
    def lineage(self) -> Lineage:
        """Where the rows came from."""
        assert self.train.lineage is not None
        return self.train.lineage

    def with_lineage(self, lineage: Lineage) -> "PreparedData":
        """The same data, with another account of where it came from.

        Args:
            lineage: What each part then carries.
        """
        train, validation, test = (replace(part, lineage=lineage) for part in (self.train, self.validation, self.test))
        return replace(self, train=train, validation=validation, test=test)

    def __repr__(self) -> str:
        return f"<PreparedData: {self._sizes()}; {len(self.preprocessor.features)} features; digest {self.digest}>"

    def _repr_html_(self) -> str:
        dropped = [f"Rows dropped ({why}): {count:,}" for why, count in self.dropped.items()]
        notes = tag("ul", (tag("li", note) for note in (*self.notes, *dropped)))
        sentence = [self._sizes(), ", digest ", tag("code", self.digest)]
        return overview("Prepared data", sentence, features_table(self.preprocessor), notes)

    def _sizes(self) -> str:
        return ", ".join(f"{rows:,} {name}" for name, rows in self.rows.items()) + " rows"


def open_prepared(
    manifest: Manifest, entry: Location, given: Config, storage_options: Mapping[str, Any] | None, *, from_cache: bool
) -> PreparedData:
    preprocessor = Preprocessor.from_json(manifest.preprocessor, storage_options)
    preprocessor = replace(preprocessor, preprocessing=manifest.config.get("preprocessing", {}))
    layout = Layout.of(preprocessor.features)
    train, validation, test = (
        Dataset(
            name,
            preprocessor,
            StoredRows(entry / manifest.attempt, manifest.cache_format, part, layout),
            given.trainer_defaults,
        )
        for name, part in manifest.parts.items()
    )
    others = {name: section for name, section in given.to_dict().items() if name not in DATA_SECTIONS}
    others.pop("columns", None)  # the manifest's features have taken it in
    if given.source.query or given.source.version is not None:  # which an entry does not keep
        others["source"] = given.to_dict()["source"]
    config = Config.parse({**manifest.config, **others}, "config")
    return PreparedData(
        train, validation, test, preprocessor, config, from_cache, manifest.dropped, tuple(manifest.notes)
    )
