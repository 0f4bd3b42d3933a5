"""Gradient-boosted trees, which come out the same on any number of workers."""

from feedline.models.gbm._model import BoostedTrees as BoostedTrees
