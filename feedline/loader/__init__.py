"""Prepared data, and its batches for any number of workers."""

from feedline.loader._dataset import Dataset
from feedline.loader._prepared import PreparedData

__all__ = ["Dataset", "PreparedData"]
