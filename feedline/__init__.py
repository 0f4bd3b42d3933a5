"""Feedline takes a table from raw files to a trained model, with the same answer on any engine."""

from typing import TYPE_CHECKING

import lazy_loader

from feedline._version import __version__
from feedline.errors import FeedlineError, FeedlineWarning

if TYPE_CHECKING:
    from feedline.backends import Backend, DaskBackend, LocalBackend, RayBackend, create_backend, initialize_backend
    from feedline.cli import load_report
    from feedline.engine import register_engine
    from feedline.models import Model, register_model
    from feedline.predict import export, load
    from feedline.preprocessing import Config, Feature, Preprocessor, infer_config, read, register_feature
    from feedline.split import get_splitter, register_splitter

__all__ = [
    "Backend",
    "Config",
    "DaskBackend",
    "Feature",
    "FeedlineError",
    "FeedlineWarning",
    "LocalBackend",
    "Model",
    "Preprocessor",
    "RayBackend",
    "__version__",
    "create_backend",
    "export",
    "get_splitter",
    "infer_config",
    "initialize_backend",
    "load",
    "load_report",
    "read",
    "register_engine",
    "register_feature",
    "register_model",
    "register_splitter",
]

__getattr__, _, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "backends": ["Backend", "DaskBackend", "LocalBackend", "RayBackend", "create_backend", "initialize_backend"],
        "cli": ["load_report"],
        "engine": ["register_engine"],
        "models": ["Model", "register_model"],
        "predict": ["export", "load"],
        "preprocessing": ["Config", "Feature", "Preprocessor", "infer_config", "read", "register_feature"],
        "split": ["get_splitter", "register_splitter"],
    },
)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
