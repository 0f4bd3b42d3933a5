"""The commands `export` and `serve`."""

from typing import Annotated

from typer import Option

from feedline.cli._console import print_json, working
from feedline.cli._flags import Creator, Json, Run, Running

StorageOptions = Annotated[list[str] | None, Option(help="KEY=VALUE for fsspec. Repeatable.")]


def export(
    run: Run,
    out: Annotated[str, Option(metavar="FOLDER", help="The folder or URL for the exported run.", show_default=False)],
    model: Creator = None,
    storage_option: StorageOptions = None,
    as_json: Json = False,
) -> None:
    """Write a run that predicts without torch, Ray or Dask, and check it against the original."""
    from feedline import predict

    with working():
        facts = predict.export(run, out, model, storage_options=Running(storage_option=storage_option).storage_options)
    if as_json:
        print_json({"run": out} | facts)
    else:
        print(
            f"The exported run is in {out}. On {facts['rows_checked']} made-up rows, its scores differ from the "
            f"original's by at most {facts['largest_difference']:.1g}."
        )


def serve(
    run: Run,
    host: Annotated[str, Option(help="The address to listen on. There is no authentication or TLS.")] = "127.0.0.1",
    port: Annotated[int, Option(help="With 0, any that is free.")] = 8000,
    max_body_bytes: Annotated[int, Option(help="A larger body is refused.")] = 16 << 20,
    max_rows: Annotated[int, Option(help="A longer list of records is refused.")] = 10_000,
    model: Creator = None,
    storage_option: StorageOptions = None,
) -> None:
    """Answer POST /predict and POST /batch_predict with a run's predictions, until it is stopped."""
    from feedline.predict import load
    from feedline.serve import serve

    with working():
        predictor = load(run, model, storage_options=Running(storage_option=storage_option).storage_options)
        serve(predictor, host=host, port=port, max_body_bytes=max_body_bytes, max_rows=max_rows)
