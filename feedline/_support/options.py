"""The base of every group of settings: frozen, strict about keys, and clear about what is wrong."""

from collections.abc import Iterator, Mapping
from functools import cache
from numbers import Integral
from typing import Any, Self

import pydantic

from feedline._support.messages import unknown
from feedline._support.secrets import is_secret_name, without_secrets
from feedline.errors import ConfigError


class Options(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", populate_by_name=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and cls.model_config.get("extra") == "forbid":
            known = _known_keys(cls)
            for key in values:
                if key not in known:
                    raise ValueError(unknown("key", key, known))
        return values

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        return ((name, without_secrets(value)) for name, value in super().__repr_args__() if not is_secret_name(name))

    @classmethod
    def parse(cls, values: Mapping[str, Any] | Self | None, where: str) -> Self:
        """Validate `values`, raising one `ConfigError` that names each bad key below `where`."""
        try:
            return cls.model_validate({} if values is None else values)
        except pydantic.ValidationError as error:
            raise ConfigError("\n".join(_describe(problem, where) for problem in error.errors())) from None


@cache
def _known_keys(options: type[Options]) -> tuple[str, ...]:
    fields = options.model_fields
    return (*fields, *(field.alias for field in fields.values() if field.alias))


def check_whole(name: str, value: Any, *, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ConfigError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")


def _describe(problem: Mapping[str, Any], where: str) -> str:
    path = where + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in problem["loc"])
    if problem["type"] == "value_error":
        return f"{path}: {problem['ctx']['error']}"
    if problem["type"] == "missing":
        return f"{path} is required."
    if any(map(is_secret_name, problem["loc"])):
        return f"{path}: {problem['msg']}."
    return f"{path}: {problem['msg']}, not {without_secrets(problem['input'])!r}."
