"""The `feedline` command. Its modules import the library inside their functions, so that `--help` is quick."""

from feedline.cli._app import main

__all__ = ["main"]
