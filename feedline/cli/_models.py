"""The commands `train`, `predict`, `report` and `install-horovod`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from feedline.cli._console import print_json, print_table, say, working
from feedline.cli._data import Seed, described, seeded, summary
from feedline.cli._flags import Creator, Data, HeldOut, Json, Reading, Run, Running, Task
from feedline.cli._judging import print_headlines, print_metrics
from feedline.cli._report._folds import blend_summary, fold_tables, member_tables
from feedline.cli._report._headline import verdicts
from feedline.errors import ConfigError

_LOGGERS = {
    "print": "PrintCallback",
    "json": "JsonLoggerCallback",
    "tensorboard": "TBXLoggerCallback",
    "mlflow": "MLflowLoggerCallback",
}


def train(
    data: Data,
    out: Annotated[str, Option(metavar="RUN", help="The folder or URL for the run.", show_default=False)],
    model: Annotated[
        str | None,
        Option(metavar="TYPE", help="network (the default), gbm, best, or a creator as package.module:create."),
    ] = None,
    time_limit: Annotated[float | None, Option(metavar="SECONDS", help="End training after this long.")] = None,
    folds: Annotated[int | None, Option(metavar="K", help="First cross-validate on K folds of DATA.")] = None,
    device: Annotated[str | None, Option(help="cpu, to leave the GPUs alone. By default, auto.")] = None,
    epochs: Annotated[int | None, Option(help="By default, until the validation loss stops falling.")] = None,
    batch_size: Annotated[int | None, Option(help="Rows in a step, over all workers.")] = None,
    learning_rate: float | None = None,
    workers: Annotated[int | None, Option(help="How many Ray workers train.")] = None,
    strategy: Annotated[str | None, Option(help="horovod, ddp or auto.")] = None,
    checkpoint_every: Annotated[int | None, Option(help="Steps between checkpoints. By default, an epoch.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the run's last checkpoint.")] = False,
    start_from: Annotated[
        str | None,
        Option("--from", metavar="RUN", help="Go on from this run's model and preprocessor, on DATA that has grown."),
    ] = None,
    log: Annotated[list[str] | None, Option(help=f"Log each epoch: {', '.join(_LOGGERS)}. Repeatable.")] = None,
    seed: Seed = None,
    as_json: Json = False,
    *,
    task: Task,
    held_out: HeldOut,
    running: Running,
    reading: Reading,
) -> None:
    """Prepare the data, train a model, test it, and write a report."""
    from feedline._storage import Location
    from feedline._support import progress
    from feedline.backends import prepare_from_run
    from feedline.cli._report._writing import Stopwatch, clues_in, describe, finish, write_page
    from feedline.runs import RunWriter

    with working(), progress.listening(stopwatch := Stopwatch()):
        config = task.load(reading, running, required=start_from is None)
        sources = held_out.sources(data, task)
        if folds is not None and (start_from or "source" not in sources):
            raise ConfigError("--folds divides all of DATA afresh: leave out --from, --validation-set and --test-set.")
        arguments: dict[str, Any] = {"model": model, "time_limit": time_limit, "device": device, "seed": seed}
        arguments |= {"epochs": epochs, "batch_size": batch_size, "learning_rate": learning_rate}
        with running.make_backend(config.backend, num_workers=workers, strategy=strategy) as backend:
            # Made first, so that a wrong flag or a missing extra is reported before any work is done.
            trainer = backend.create_trainer(
                checkpoint_every=checkpoint_every,
                start_from=start_from,
                callbacks=[_logger(name) for name in log or ()],
                **arguments,
            )
            # Held from the start, so that a rival is refused at once and a kill at any point resumes this run.
            with RunWriter(Location.of(out, backend.storage_options), resuming=resume) as run:
                crossed = (
                    {} if folds is None else backend.cross_validate(data, config, folds, **seeded(seed), **arguments)
                )
                if start_from is None:
                    resumed = run.folder if run.continues else None
                    config = _with_preferred_split(config, model) if "source" in sources else config
                    prepared = backend.preprocess(config=config, resume_from=resumed, **sources, **seeded(seed))
                else:
                    earlier = Location.of(start_from, backend.storage_options)
                    prepared = prepare_from_run(backend, earlier, sources, config, clues_in(earlier, seed))
                figures = describe(data, prepared, backend).model_copy(update={"cross_validation": crossed or None})
                history = trainer.train(prepared.train, prepared.validation, prepared.test, run, resume=resume)
                reported = finish(run.folder, figures, trainer.get_model(), prepared, stopwatch)
                page = write_page(run.folder)
    test, naive, details = trainer.test_metrics or {}, reported.figures.baseline, reported.details
    if as_json:
        for output, each in details.items():
            for verdict in verdicts(output, each):
                say(f"Warning: {verdict}")
        baseline = {
            output: {name: each for name, each in naive[output].items() if name in test[output]} for output in test
        }
        facts = {"test": test, "baseline": baseline, "resumed_from_step": trainer.resumed_from_step}
        facts |= {"blend": reported.blend} if reported.blend else {}
        facts |= {key if key == "folds" else f"folds_{key}": each for key, each in crossed.items()}
        print_json(summary(prepared) | facts | {"epochs": len(history), "run": out, "report": str(page)})
        return
    print(described(prepared))
    for output, table in fold_tables(crossed) if crossed else ():
        print(f"\nCross-validation of {output}:\n")
        print_table(*table)
    if reported.blend:
        print(f"\n{blend_summary(reported.blend)}")
        for output, (header, rows) in member_tables(reported.blend):
            print()
            print_table((output, *header[1:]), rows)
    if test:
        print("\nOn the test rows, beside always predicting the training mean or the commonest class:\n")
        print_headlines(details)
        print_metrics(model={output: each["metrics"] for output, each in details.items()}, baseline=naive)
    print(f"\nThe run is in {out}, and its report is {page}")


def predict(
    run: Run,
    data: Data,
    out: Annotated[
        str,
        Option(metavar="FILE", help="A .csv, .tsv, .parquet, .feather, .jsonl or .xlsx file, or a folder for parts."),
    ],
    keep: Annotated[list[str] | None, Option(metavar="COL", help="A column to copy along. Repeatable.")] = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Add each class's probability.")] = False,
    top_k: Annotated[int | None, Option(metavar="K", help="Add the K likeliest classes, with probabilities.")] = None,
    interval: Annotated[
        float | None, Option(metavar="SHARE", help="Add bounds that hold this share of true numbers, such as 0.9.")
    ] = None,
    explain: Annotated[int | None, Option(metavar="N", help="Add each row's N main reasons, with effects.")] = None,
    model: Creator = None,
    as_json: Json = False,
    *,
    running: Running,
    reading: Reading,
) -> None:
    """Write a prediction for each row, in the rows' order."""
    from feedline.predict import load

    with working(), running.make_backend() as backend:
        predictor = load(run, model, backend=backend)
        predictor.batch_predict(
            data,
            keep=keep or (),
            output=out,
            probabilities=probabilities,
            top_k=top_k,
            interval=interval,
            explain=explain,
            **reading.options(),
        )
    if as_json:
        print_json({"output": out})
    else:
        print(f"The predictions are in {out}")


def report(
    run: Run,
    out: Annotated[str | None, Option(metavar="FILE", help="Where to write it, if not RUN/report.html.")] = None,
    _model: Annotated[str | None, Option("--model", hidden=True)] = None,  # As the other commands; it needs no code.
    as_json: Json = False,
    *,
    running: Running,
) -> None:
    """Write a run's HTML report again. It needs only the run."""
    from feedline._storage import Location
    from feedline.cli._report._writing import write_page

    options = running.storage_options
    with working():
        page = write_page(Location.of(run, options), Location.of(out, options) if out else None)
    if as_json:
        print_json({"report": str(page)})
    else:
        print(f"The report is {page}")


def install_horovod(
    wheel_dir: Annotated[Path | None, Option(help="Where to keep the wheel, so that it is built only once.")] = None,
    as_json: Json = False,
) -> None:
    """Build Horovod against the installed torch, and install it. The first build takes some minutes."""
    from feedline._workers import install_horovod

    with working():
        wheel = install_horovod(wheel_dir)
    if as_json:
        print_json({"wheel": str(wheel)})
    else:
        print(f"Installed {wheel}")


def _with_preferred_split(config: Any, model: str | None) -> Any:
    """With the model type's own shares, if it has any and the user chose no split."""
    from feedline.models import MODELS, as_section

    name = model or as_section(config.trainer_defaults.get("model")).get("type")
    shares = MODELS[name].preferred_split if name in MODELS.names() else None
    settings = config.to_dict()
    if shares:
        settings.setdefault("preprocessing", {}).setdefault("split", {"type": "random", "probabilities": list(shares)})
    return config.load(settings) if shares else config


def _logger(name: str) -> Any:
    import feedline.train
    from feedline._support.messages import unknown

    if name not in _LOGGERS:
        raise ConfigError(f"--log: {unknown('logger', name, _LOGGERS)}")
    return getattr(feedline.train, _LOGGERS[name])()
