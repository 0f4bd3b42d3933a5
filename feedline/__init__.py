"""Feedline takes a table from raw files to a trained model, with the same answer on any engine."""

from feedline._version import __version__

__all__ = ["__version__"]
