"""The config's `columns` section: leave out or retype a few columns, and infer the rest."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from feedline.errors import ConfigError, DataError
from feedline.preprocessing._config import ColumnsConfig, Config, FeatureConfig
from feedline.sources import Source


@dataclass(frozen=True)
class ColumnChoices:
    """The section, in the source's own names for the columns."""

    source: Source
    excluded: frozenset[str]
    types: Mapping[str, str]

    @classmethod
    def of(cls, section: ColumnsConfig, source: Source) -> Self:
        def match(name: str, verb: str) -> str:
            try:
                return source.match(name)
            except DataError as error:
                raise DataError(f"Cannot {verb} {name!r}. {error}") from None

        excluded = frozenset(match(name, "exclude") for name in section.exclude)
        types = {match(name, "set the type of"): kind for name, kind in section.types.items()}
        return cls(source, excluded, {column: kind for column, kind in types.items() if column not in excluded})

    def apply(self, config: Config) -> Config:
        """The config without the section, whose choices win over what its lists of features say."""
        if "columns" not in config.model_fields_set:
            return config
        for output in config.output_features:
            if self._column_of(output) in self.excluded:
                raise ConfigError(f"{output.source_column!r} is a target, so it cannot be excluded.")
        sections = {name: getattr(config, name) for name in config.model_fields_set - {"columns"}}
        sections["output_features"] = [self._retyped(each) for each in config.output_features]
        if config.input_features is not None:
            listed = {self._column_of(each) for each in [*config.input_features, *config.output_features]}
            added = [FeatureConfig(name=column) for column in self.types if column not in listed]
            inputs = [each for each in config.input_features if self._column_of(each) not in self.excluded] + added
            if config.input_features and not inputs:
                raise ConfigError("Every input is excluded, so there is nothing to learn from.")
            sections["input_features"] = [self._retyped(each) for each in inputs]
        return Config.load(Config(**sections))

    def _column_of(self, feature: FeatureConfig) -> str:
        return self.source.match(feature.source_column)

    def _retyped(self, feature: FeatureConfig) -> FeatureConfig:
        kind = self.types.get(self._column_of(feature), feature.type)
        if kind == feature.type:
            return feature
        settings = feature.model_dump(exclude_unset=True)
        if feature.type is not None:
            settings.pop("preprocessing", None)  # those are the options of its former type
        return FeatureConfig.model_validate(settings | {"type": kind})
