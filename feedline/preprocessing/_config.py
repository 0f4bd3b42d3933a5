"""The config: which columns become which features, and how the rows are read and split."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import pydantic
import yaml

from feedline._storage import Location, without_secrets
from feedline._support.messages import listed, unknown
from feedline._support.options import Options
from feedline.errors import ConfigError
from feedline.preprocessing._ludwig import without_model_keys
from feedline.preprocessing.features import Feature
from feedline.preprocessing.features._base import FEATURES, OutputOptions
from feedline.preprocessing.steps import StepConfig, check_steps
from feedline.sources import SourceOptions
from feedline.split import Splitter, get_splitter

_RESERVED_NAMES = ("__row__", "__key__", "__keep__")
_Weight = Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)]
_OUTPUT_KEYS = tuple(OutputOptions.model_fields)
_NO_OUTPUT_OPTIONS = OutputOptions()
_OUTPUT_TYPES = {"class_weights": ("binary", "category"), "threshold": ("binary", "set")}


class FeatureConfig(Options):
    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)

    name: str
    type: str | None = pydantic.Field(default=None, description="Inferred from the column if left out.")
    column: str | None = pydantic.Field(default=None, description="The source's column, if it is not `name`.")
    preprocessing: dict[str, Any] = pydantic.Field(default={}, description="The options of this feature's type.")
    weight_column: str | None = pydantic.Field(
        default=None, description="For an output: what each row counts for, in the loss and the metrics."
    )
    class_weights: Literal["balanced"] | dict[str, _Weight] | None = pydantic.Field(
        default=None, description="For an output: what each class counts for in the loss. Those left out count 1."
    )
    threshold: Annotated[float, pydantic.Field(ge=0, le=1)] | Literal["best_f1"] | None = pydantic.Field(
        default=None, description="For a binary output: the probability from which true is predicted."
    )

    @pydantic.field_validator("class_weights", mode="before")
    @classmethod
    def _labels_as_text(cls, given: Any) -> Any:
        return {str(label): weight for label, weight in given.items()} if isinstance(given, Mapping) else given

    @pydantic.field_validator("class_weights", "threshold", mode="wrap")
    @classmethod
    def _explain(cls, given: Any, validate: Any, field: pydantic.ValidationInfo) -> Any:
        """One message, where pydantic would give one for each member of the union."""
        try:
            return validate(given)
        except pydantic.ValidationError:
            wanted = {
                "threshold": "a probability or `best_f1`",
                "class_weights": "`balanced` or a weight of at least 0 by label",
            }
            raise ValueError(f"give {wanted[str(field.field_name)]}, not {given!r}.") from None

    @pydantic.model_serializer(mode="wrap")
    def _without_unused_output_options(self, serialize: Any) -> Any:
        """A cache entry's key is made of this, so a config without them must read as it did in release 0.1.0."""
        dumped = serialize(self)
        return {key: value for key, value in dumped.items() if value is not None or key not in _OUTPUT_KEYS}

    @property
    def output_options(self) -> OutputOptions:
        given = {key: value for key in _OUTPUT_KEYS if (value := getattr(self, key)) is not None}
        return OutputOptions(**given) if given else _NO_OUTPUT_OPTIONS

    @property
    def source_column(self) -> str:
        return self.name if self.column is None else self.column


class TypeDefaults(Options):
    preprocessing: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)


class ColumnsConfig(Options):
    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)

    exclude: list[str] = pydantic.Field(default=[], description="Columns that are no inputs.")
    types: dict[str, str] = pydantic.Field(default={}, description="A feature type for each of these columns.")

    @pydantic.field_validator("types")
    @classmethod
    def _known_types(cls, types: dict[str, str]) -> dict[str, str]:
        for column, kind in types.items():
            if kind not in FEATURES.names():
                raise ValueError(f"for {column!r}: {unknown('feature type', kind, FEATURES.names())}")
        return types


class PreprocessingConfig(Options):
    split: dict[str, Any] = pydantic.Field(
        default={"type": "random"}, description="A splitter's `type`, and its options."
    )
    sample_ratio: float = pydantic.Field(default=1.0, gt=0, le=1, description="The share of the rows to use.")
    sample_size: pydantic.PositiveInt | None = pydantic.Field(default=None, description="How many rows to use.")
    oversample_minority: float | None = pydantic.Field(
        default=None, gt=0, le=1, description="Rare / common, by repeating."
    )
    undersample_majority: float | None = pydantic.Field(
        default=None, gt=0, le=1, description="Rare / common, by leaving out."
    )

    @pydantic.model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if self.sample_size and self.sample_ratio < 1:
            raise ValueError("give `sample_ratio` or `sample_size`, not both.")
        if self.oversample_minority and self.undersample_majority:
            raise ValueError("give `oversample_minority` or `undersample_majority`, not both.")
        return self

    def splitter(self) -> Splitter:
        return get_splitter(**self.split)


class Config(Options):
    """A checked config. Make one with `Config.load`, or with `feedline.infer_config`."""

    input_features: list[FeatureConfig] | None = pydantic.Field(
        default=None, description="Every other column if left out."
    )
    output_features: list[FeatureConfig] = []  # noqa: RUF012
    columns: ColumnsConfig = ColumnsConfig()
    steps: list[StepConfig] = pydantic.Field(default=[], description="Joins, derived columns and filters, in order.")
    preprocessing: PreprocessingConfig = PreprocessingConfig()
    defaults: dict[str, TypeDefaults] = pydantic.Field(default={}, description="Options for every feature of a type.")
    source: SourceOptions = SourceOptions()
    model: dict[str, Any] | str | None = pydantic.Field(default=None, description="A model's `type`, and its options.")
    trainer: dict[str, Any] = pydantic.Field(
        default={}, description="Any `create_trainer` argument that is plain data."
    )
    backend: dict[str, Any] | str | None = pydantic.Field(default=None, description="What `initialize_backend` takes.")

    @classmethod
    def load(cls, config: Config | Mapping[str, Any] | str | os.PathLike[str], storage_options: Any = None) -> Config:
        """A checked config. Every mistake that needs no data is found here.

        Args:
            config: A dict, the path or URL of a YAML or JSON file, or a `Config`.
            storage_options: What fsspec needs for that URL, such as credentials.
        """
        if isinstance(config, str | os.PathLike):
            config = _read_file(Location.of(config, storage_options))
        if not isinstance(config, Config | Mapping):
            raise ConfigError(f"A config is a dict, a YAML file's path or a Config, not a {type(config).__name__}.")
        loaded = config if isinstance(config, Config) else cls.parse(without_model_keys(config), "config")
        loaded._check()
        return loaded

    @property
    def trainer_defaults(self) -> dict[str, Any]:
        """The `create_trainer` arguments that this config sets."""
        return self.trainer | ({"model": self.model} if self.model else {})

    def to_dict(self) -> dict[str, Any]:
        """The settings that were given, as plain data that `load` takes back. A join's frame stays as it is."""
        settings = self.model_dump(mode="json", exclude_unset=True, exclude={"steps": {"__all__": {"join": {"table"}}}})
        for step, dumped in zip(self.steps, settings.get("steps", []), strict=True):
            if step.join is not None:
                dumped["join"] = {"table": step.join.table, **dumped["join"]}
        return settings

    def to_shown_dict(self) -> dict[str, Any]:
        """`to_dict`, with a description in place of a join's frame, and no password in its URL."""
        settings = self.to_dict()
        for step, dumped in zip(self.steps, settings.get("steps", []), strict=True):
            if step.join is not None:
                dumped["join"]["table"] = step.join.shown_table
        return settings

    def to_yaml(self) -> str:
        return yaml.safe_dump(
            self.to_shown_dict(), sort_keys=False, allow_unicode=True, default_flow_style=None, width=120
        )

    def _repr_markdown_(self) -> str:
        shown = self.model_copy(
            update=without_secrets(self.model_dump(include={"trainer", "backend"}, exclude_unset=True))
        )
        return "\n".join(f"    {line}" for line in shown.to_yaml().splitlines())

    def _build(self, feature: FeatureConfig) -> Feature:
        """The unfitted feature, once its type is known."""
        assert feature.type is not None
        cls = FEATURES[feature.type]
        options = dict(self.defaults[feature.type].preprocessing) if feature.type in self.defaults else {}
        if any(feature is output for output in self.output_features):
            options.pop("missing_value_strategy", None)  # a label is filled only where its own entry asks for that
            options.pop("embedding_model", None)
            options = {"missing_value_strategy": "drop_row"} | options
        where = f"Feature {feature.name!r}: preprocessing"
        parsed = cls.Options.parse(options | feature.preprocessing, where)
        cls = cls._class_for(parsed)
        return cls(feature.name, feature.source_column, feature.type, parsed, output_options=feature.output_options)

    def _check(self) -> None:
        features = [*(self.input_features or []), *self.output_features]
        if self.input_features == [] and not self.output_features:
            raise ConfigError("The config has no features. Leave `input_features` out to have them inferred.")
        if repeated := [name for name, count in Counter(feature.name for feature in features).items() if count > 1]:
            raise ConfigError(f"More than one feature is named {listed(repeated)}. Rename one, and set its `column`.")
        for name, defaults in self.defaults.items():
            FEATURES[name].Options.parse(defaults.preprocessing, f"config.defaults.{name}.preprocessing")
        for feature in features:
            if feature.name in _RESERVED_NAMES:
                raise ConfigError(f"{feature.name!r} is reserved. Give the feature another name, and set its `column`.")
            if feature.type is not None:
                self._build(feature)
        for output in self.output_features:
            if (strategy := output.preprocessing.get("missing_value_strategy")) in ("keep_nan", "fill_with_half"):
                raise ConfigError(f"`{strategy}` is for inputs, and {output.name!r} is an output.")
            if output.preprocessing.get("embedding_model"):
                raise ConfigError(f"`embedding_model` is for inputs, and {output.name!r} is an output.")
        balanced = self.preprocessing.oversample_minority or self.preprocessing.undersample_majority
        if balanced and [feature.type or "binary" for feature in self.output_features] != ["binary"]:
            raise ConfigError("`oversample_minority` and `undersample_majority` need exactly one output, a binary one.")
        if balanced and self.output_features[0].class_weights == "balanced":
            raise ConfigError(
                "`class_weights: balanced` would correct the resampled classes again. Use one of the two."
            )
        self._check_output_options()
        check_steps(self.steps)
        self.preprocessing.splitter().validate(self)

    def _check_output_options(self) -> None:
        for feature in self.input_features or []:
            if given := [key for key in _OUTPUT_KEYS if getattr(feature, key) is not None]:
                raise ConfigError(f"`{given[0]}` is for outputs, and {feature.name!r} is an input.")
        for feature in self.output_features:
            for key, types in _OUTPUT_TYPES.items():
                value = getattr(feature, key)
                suited = types[:1] if value == "best_f1" else types
                if value is not None and feature.type not in (None, *suited):
                    raise ConfigError(
                        f"`{key}: {value}` is for {' and '.join(suited)} outputs, and {feature.name!r} is a "
                        f"{feature.type}."
                    )


def build_features(config: Config) -> tuple[tuple[Feature, ...], tuple[Feature, ...]]:
    """The unfitted inputs and outputs of a config whose types are all known."""
    return tuple(map(config._build, config.input_features or [])), tuple(map(config._build, config.output_features))


def _read_file(file: Location) -> Mapping[str, Any]:
    try:
        with file.open() as stream:
            content = json.load(stream) if file.name.lower().endswith(".json") else yaml.safe_load(stream)
    except FileNotFoundError:
        raise ConfigError(f"There is no config file {file}.") from None
    except (yaml.YAMLError, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ConfigError(f"Cannot parse the config file {file}: {error}") from None
    if not isinstance(content, Mapping):
        raise ConfigError(f"{file} must hold a mapping, with keys such as `output_features`.")
    for step in content["steps"] if isinstance(content.get("steps"), list) else ():
        if isinstance(step, dict) and isinstance(join := step.get("join"), dict) and "table" in join:
            join["table"] = _found_beside(file, join["table"])
    return content


def _found_beside(file: Location, table: Any) -> Any:
    """A look-up table's relative path that leads nowhere from here is tried from the config's folder."""
    if not (file.is_local and isinstance(table, str)) or os.path.exists(table):
        return table
    beside = os.path.join(file.parent.path, table)
    return beside if os.path.exists(beside) else table
