"""The commands, and how their failures end the process."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

from feedline._support.extras import UNWANTED_IMPORTS
from feedline._version import __version__
from feedline.cli import _cache, _data, _doctor, _judging, _models, _schema, _shipping
from feedline.cli._console import say
from feedline.cli._flags import with_groups
from feedline.errors import FeedlineError

USER_ERROR = 2

app = typer.Typer(
    help="From a table to a trained model and its predictions, with the same answer on any engine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    _data.inspect,
    _data.preprocess,
    _models.train,
    _judging.evaluate,
    _judging.compare,
    _judging.explain,
    _models.predict,
    _models.report,
    _shipping.export,
    _shipping.serve,
):
    app.command()(with_groups(command))
app.add_typer(_cache.app, name="cache")
app.command()(with_groups(_doctor.doctor))
app.command()(_schema.schema)
app.command()(_models.install_horovod)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"feedline {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    # torch's threads would spin between steps, which on a busy machine makes training several times slower.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    # Looking for garbage among the libraries as they load, and at exit, is up to a fifth of a small job's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    UNWANTED_IMPORTS["xgboost"] = "sklearn"  # It takes longer to load than a small table's trees take to grow.
    try:
        app(prog_name="feedline")
    except FeedlineError as error:
        say(f"Error: {error}")
        sys.exit(USER_ERROR)
