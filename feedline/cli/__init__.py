"""The `feedline` command. Its modules import the library inside their functions, so that `--help` is quick."""

from feedline.cli._app import main
from feedline.cli._report._loading import load_report as load_report

__all__ = ["main"]
