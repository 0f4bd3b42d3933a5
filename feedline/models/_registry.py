"""Model types by name and version."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from feedline._support.extras import installed, missing_extra
from feedline._support.registry import Registry
from feedline.errors import ConfigError
from feedline.models._model import Model
from feedline.preprocessing import Preprocessor

M = TypeVar("M", bound=type[Model])

MODELS: Registry[Model] = Registry("model type", "feedline.models")
DEFAULT_TYPE = "network"


def register_model(name: str) -> Callable[[M], M]:
    """A class decorator that adds a model type. An installed package can use the entry point group `feedline.models`.

    Args:
        name: What `--model`, `create_trainer(model=...)` and a config's `model.type` call it. Runs store this name.
    """

    def register(cls: M) -> M:
        if not (isinstance(cls, type) and issubclass(cls, Model)):
            raise ConfigError(f"The model type {name!r} must be a subclass of feedline.Model, not {cls!r}.")
        return MODELS.register(name)(cls)

    return register


def as_section(choice: Any) -> dict[str, Any]:
    """A type's name, a `model` section or None, as a section."""
    if not isinstance(choice, str | Mapping | None):
        raise ConfigError(
            f"model must be a model type's name, a dict with its `type` and options, or a torch.nn.Module, not "
            f"{choice!r}. For a function, use model_creator."
        )
    section = {"type": choice} if isinstance(choice, str) else dict(choice or {})
    if not isinstance(section.get("type", ""), str):
        raise ConfigError(f"model.type must be a model type's name, not {section['type']!r}.")
    return section


def model_class(name: str, version: int | None = None) -> type[Model]:
    """The class of that version of a type; by default, of its latest."""
    latest = MODELS[name]
    for cls in (latest, *latest.earlier_versions):
        if version in (None, cls.version):
            return cls
    raise ConfigError(
        f"This needs version {version} of the model type {name!r}, and the installed one is version {latest.version}. "
        "Upgrade Feedline, or the package that has that type."
    )


def check_installed(cls: type[Model]) -> None:
    for module, extra in cls.requires.items():
        if not installed(module):
            raise missing_extra(module, extra)


def parse_section(choice: Any, version: int | None = None) -> tuple[str, type[Model], Any]:
    """The name, class and checked options of a type's name or a `model` section."""
    options = as_section(choice)
    name = options.pop("type", DEFAULT_TYPE)
    cls = model_class(name, version)
    return name, cls, cls.Options.parse(options, "model")


def check_section(choice: Any) -> None:
    """Options without a `type` wait for the trainer, which may name one."""
    if "type" in as_section(choice):
        parse_section(choice)


def create_model(choice: Any, preprocessor: Preprocessor, version: int | None = None) -> Model:
    """An unfitted model.

    Args:
        choice: A type's name, or a `model` section.
        preprocessor: The fitted features that it is to score and predict.
        version: Of the type. By default the newest.
    """
    name, cls, options = parse_section(choice, version)
    return cls(name, options, preprocessor)


def pack(model: Model) -> dict[str, Any]:
    """A fitted model as a part of what another model saves."""
    return model.describe() | {"metadata": model.metadata, "state": model.save()}


def unpack(packed: Mapping[str, Any], preprocessor: Preprocessor) -> Model:
    """The fitted model that `pack` turned into `packed`, with the `preprocessor` that it was trained with."""
    model = create_model({"type": packed["type"], **packed["options"]}, preprocessor, packed["version"])
    model.metadata = dict(packed["metadata"])
    model.load(packed["state"])
    return model
