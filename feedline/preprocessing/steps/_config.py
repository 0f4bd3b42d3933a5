"""The config's `steps` section."""

import os
from typing import Any, Self

import pydantic

from feedline._support.options import Options
from feedline._support.secrets import without_secrets
from feedline.sources import SourceOptions


class JoinConfig(Options):
    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)

    table: Any = pydantic.Field(repr=False, description="The look-up table: any source.")
    key: str | list[str] | dict[str, str] = pydantic.Field(
        description="A column that both have, several, or {the data's column: the table's}."
    )
    columns: list[str] | None = pydantic.Field(default=None, description="The table's columns to add. By default all.")
    prefix: str = pydantic.Field(default="", description="Goes before the name of each column that is added.")
    source: SourceOptions = pydantic.Field(default=SourceOptions(), description="How to read the table.")

    @property
    def keys(self) -> dict[str, str]:
        """The table's column for each of the data's."""
        if isinstance(self.key, dict):
            return self.key
        return {name: name for name in ([self.key] if isinstance(self.key, str) else self.key)}

    @property
    def shown_table(self) -> Any:
        paths = self.table if isinstance(self.table, list) else [self.table]
        is_named = all(isinstance(each, str) for each in paths)
        return without_secrets(self.table) if is_named else f"<a {type(self.table).__name__} in memory>"

    @pydantic.field_validator("table")
    @classmethod
    def _paths_as_text(cls, table: Any) -> Any:
        if isinstance(table, list | tuple):
            return [cls._paths_as_text(each) for each in table]
        return os.fspath(table) if isinstance(table, os.PathLike) else table

    @pydantic.model_validator(mode="after")
    def _has_a_key(self) -> Self:
        if not self.keys:
            raise ValueError("`key` must name a column.")
        return self


class StepConfig(Options):
    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)

    join: JoinConfig | None = pydantic.Field(default=None, description="A left join with a look-up table.")
    derive: dict[str, str] | None = pydantic.Field(default=None, description="An SQL expression for each new column.")
    filter: str | None = pydantic.Field(default=None, description="An SQL condition for rows to train and evaluate on.")

    @pydantic.model_validator(mode="after")
    def _is_one_step(self) -> Self:
        if sum(each is not None for each in (self.join, self.derive, self.filter)) != 1:
            raise ValueError("a step is one of `join`, `derive` and `filter`. Begin each step with a dash.")
        return self

    def expressions(self, index: int) -> list[tuple[str, str | None, str]]:
        """Of each: what messages call it, the column that it makes, and its SQL."""
        if self.filter is not None:
            return [(f"steps[{index}] (filter)", None, self.filter)]
        return [(f"steps[{index}] (derive {name!r})", name, sql) for name, sql in (self.derive or {}).items()]
