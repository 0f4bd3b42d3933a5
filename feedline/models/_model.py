"""The contract of a model type."""

from collections.abc import Iterator
from contextlib import contextmanager

from feedline.errors import ConfigError


@contextmanager
def translate_load_errors(origin: object) -> Iterator[None]:
    """Explain a model's or an optimizer's refusal of the state that was saved in `origin`."""
    try:
        yield
    except (RuntimeError, ValueError, KeyError) as error:
        raise ConfigError(f"{origin} was saved from another model or optimizer than this one: {error}") from error
