"""The feature types, and what it takes to add one. Importing a type's module registers it."""

from feedline.preprocessing.features import (  # noqa: F401
    _audio,
    _binary,
    _category,
    _date,
    _h3,
    _image,
    _number,
    _sequence,
    _set,
    _vector,
)
from feedline.preprocessing.features._base import Feature, FeatureOptions, TensorSpec, register_feature

__all__ = ["Feature", "FeatureOptions", "TensorSpec", "register_feature"]
