"""Predictions and metrics from a trained model."""

from feedline.predict._comparison import compare as compare
from feedline.predict._export import export
from feedline.predict._predictor import Predictor, load

__all__ = ["Predictor", "export", "load"]
