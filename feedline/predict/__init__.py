"""Predictions and metrics from a trained model."""

from feedline.predict._comparison import compare as compare, warn_of_training_files as warn_of_training_files
from feedline.predict._export import export
from feedline.predict._predictor import Predictor, load

__all__ = ["Predictor", "export", "load"]
