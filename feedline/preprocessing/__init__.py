"""The config, the feature types, and the preprocessor that is fitted from them."""

from feedline.preprocessing._config import Config
from feedline.preprocessing._front import infer_config, read
from feedline.preprocessing._preprocessor import Preprocessor
from feedline.preprocessing.features import Feature, FeatureOptions, TensorSpec, register_feature

__all__ = [
    "Config",
    "Feature",
    "FeatureOptions",
    "Preprocessor",
    "TensorSpec",
    "infer_config",
    "read",
    "register_feature",
]
