"""Sentence vectors from a pretrained model."""

from feedline.preprocessing.features._embedding._feature import EmbeddedText as EmbeddedText
