"""Optional dependencies, and the command that installs each."""

import importlib
import importlib.util
import sys
from typing import Any

from feedline.errors import MissingExtraError

UNWANTED_IMPORTS: dict[str, str] = {}
"""By module: another that it imports if it can, and that this whole process has no use for."""


def installed(module: str) -> bool:
    """Whether a top-level module could be imported. Imports nothing."""
    try:
        return importlib.util.find_spec(module) is not None
    except (ImportError, ValueError):
        return False


def loaded(module: str) -> Any:
    """A module that the program has imported, or else None. It waits for one that another thread is importing."""
    return sys.modules.get(module) and importlib.import_module(module)


def is_instance_of(data: Any, module: str, *classes: str) -> bool:
    """Whether `data` is of one of these classes of an optional library. Imports nothing."""
    return bool(library := loaded(module)) and isinstance(data, tuple(getattr(library, name) for name in classes))


def how_to_install(extra: str) -> str:
    build = " && feedline install-horovod" if extra == "horovod" else ""
    return f'in Feedline\'s source folder, run pip install ".[{extra}]"{build}'


def missing_extra(module: str, extra: str) -> MissingExtraError:
    return MissingExtraError(
        f"This needs {module}, which is not installed. It comes with the extra feedline[{extra}]: "
        + how_to_install(extra)
    )


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which extra brings it."""
    hidden = None if module in sys.modules else UNWANTED_IMPORTS.get(module)
    if hidden:
        sys.modules.setdefault(hidden, None)  # type: ignore[arg-type]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(module, extra) from error
    finally:
        if hidden and sys.modules.get(hidden) is None:
            sys.modules.pop(hidden, None)
