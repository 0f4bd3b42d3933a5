"""Each target is a ratio between two jobs of the same run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from benchmarks.measure import Job

Figures = Mapping[str, float]
BIG = 20_000_000


@dataclass(frozen=True)
class Target:
    group: str
    title: str
    ours: Job
    peer: Job | None
    figure: str | Callable[[Figures], float]
    at_most: float | None
    """None for a row that is no target, but shows what the hardware or a peer allows."""

    def value(self, figures: Figures) -> float:
        return self.figure(figures) if callable(self.figure) else figures[self.figure]


def _clicks(label: str, **arguments: object) -> Job:
    return Job(label, "clicks:feedline", arguments, once=arguments.get("rows") == BIG)


def _nanoseconds_per_cell(figures: Figures) -> float:
    return figures["seconds"] / figures["cells"] * 1e9


LOCAL, CSV = _clicks("local"), _clicks("local, CSV", shape="csv")
POLARS, POLARS_CSV = Job("Polars", "clicks:polars"), Job("Polars, CSV", "clicks:polars", {"shape": "csv"})
INFERRED, INFERRED_CSV = _clicks("inferred", inferred=True), _clicks("inferred, CSV", inferred=True, shape="csv")
DISTRIBUTED = _clicks("distributed", backend="dask/distributed")
BOOSTED, BY_HAND = Job("gbm", "boosting:feedline", once=True), Job("XGBoost", "boosting:by_hand", once=True)
RAY_DATA = Job("Ray Data", "clicks:ray_data", once=True)
BACKENDS = {"local": "local", "Dask's threads": "dask", "Dask-on-Ray": "ray", "Modin": "ray/modin"}
SMALL = {label: _clicks(label, backend=backend) for label, backend in BACKENDS.items()}
LARGE = {label: _clicks(f"{label}, 20M", backend=backend, rows=BIG) for label, backend in BACKENDS.items()}
LOADER, TO_MODEL = Job("loader", "loader:feedline"), Job("file to model", "training:feedline")
SERVER = Job("server", "serving:feedline")


def _records(name: str) -> Job:
    return Job(f"TFRecord: {name}", f"tfrecord:{name}")


def _inferred(title: str, **shape: int) -> Target:
    ours, declared = (
        Job(f"{title}, {how}", "inference:feedline", {"inferred": how == "inferred", **shape}, once=bool(shape))
        for how in ("inferred", "declared")
    )
    return Target("inference", f"{title}: inferred / declared", ours, declared, "seconds", 1.5)


def _steps(kind: str, strategy: str) -> Job:
    return Job(f"{kind} steps, {strategy}", f"training:{kind}_steps", {"strategy": strategy})


def _shape(title: str, bound: float, **arguments: object) -> list[Target]:
    ours, polars = _clicks(title, **arguments), Job(f"Polars, {title}", "clicks:polars", arguments)
    return [
        Target("shapes", f"{title}: time per cell / clicks", ours, LOCAL, _nanoseconds_per_cell, bound),
        Target("shapes", f"{title}: time / Polars", ours, polars, "seconds", 1),
    ]


def _microseconds_per_row(figures: Figures) -> float:
    return figures["seconds"] / figures["rows"] * 1e6


def _ten_times_the_rows(model: str, rows: int = 200_000) -> list[Job]:
    return [
        Job(f"{model}, {each:,} rows", "models:one_epoch", {"model": model, "rows": each}, once=True)
        for each in (10 * rows, rows)
    ]


def _megabytes_beside_bins(figures: Figures) -> float:
    """XGBoost holds the bins by row and by column. It is handed a third copy, until it has made those."""
    return figures["peak_mb"] - 3 * figures["bins_mb"]


TARGETS = [
    Target("clicks", "Only the target named, Parquet: time / Polars", INFERRED, POLARS, "seconds", 0.7),
    Target("clicks", "Only the target named, Parquet: memory / Polars", INFERRED, POLARS, "peak_mb", 0.4),
    Target("clicks", "Only the target named, CSV: time / Polars", INFERRED_CSV, POLARS_CSV, "seconds", 0.9),
    Target("clicks", "Only the target named, CSV: memory / Polars", INFERRED_CSV, POLARS_CSV, "peak_mb", 0.4),
    Target("clicks", "Types declared, Parquet: time / Polars", LOCAL, POLARS, "seconds", 0.8),
    Target("clicks", "Types declared, Parquet: memory / Polars", LOCAL, POLARS, "peak_mb", 0.4),
    Target("clicks", "Types declared, CSV: time / Polars", CSV, POLARS_CSV, "seconds", 1.0),
    Target("clicks", "Types declared, CSV: memory / Polars", CSV, POLARS_CSV, "peak_mb", 0.4),
    Target(
        "clicks",
        "Reading the Parquet alone / Daft",
        Job("read", "clicks:feedline_reads"),
        Job("Daft", "clicks:daft_reads"),
        "seconds",
        None,
    ),
    Target("clicks", "2 cores / 1 core", LOCAL, Job("local, 1 core", "clicks:feedline", cores=1), "seconds", 1 / 1.7),
    Target(
        "clicks", "Polars: 2 cores / 1 core", POLARS, Job("Polars, 1 core", "clicks:polars", cores=1), "seconds", None
    ),
    Target("clicks", "Cache hit / cold", _clicks("local, hit", hit=True), LOCAL, "seconds", 0.1),
    _inferred("3,000 columns", columns=3000),
    _inferred("20,000 columns", columns=20_000),
    _inferred("A key with 700,000 values"),
    Target("engines", "Dask's `distributed` / local", DISTRIBUTED, LOCAL, "seconds", 1.5),
    *(
        Target("engines", f"{name} / local", SMALL[name], LOCAL, "seconds", bound)
        for name, bound in (("Dask's threads", 1.5), ("Dask-on-Ray", 1.5), ("Modin", 2))
    ),
    *(
        Target("engines", f"{name} / Ray Data", SMALL[name], RAY_DATA, "seconds", 1 / 6)
        for name in ("Dask's threads", "Dask-on-Ray")
    ),
    *(
        Target("scale", f"{name}: {what} at 20M / 2M rows", LARGE[name], SMALL[name], figure, bound)
        for name in BACKENDS
        for what, figure, bound in (("time", "seconds", 11), ("memory", "peak_mb", 1.5))
    ),
    Target(
        "scale", "Ray driver: memory at 20M / 2M rows", LARGE["Dask-on-Ray"], SMALL["Dask-on-Ray"], "driver_mb", 1.1
    ),
    *_shape("1,951 columns", 2, shape="wide", rows=40_000),
    *_shape("10,000 files", 3, shape="small files"),
    Target("steps", "Join, derive and filter / none", Job("steps", "steps:feedline"), LOCAL, "seconds", 1.3),
    Target("growth", "Appending a thirtieth / cold", Job("append", "growth:feedline"), LOCAL, "seconds", 0.25),
    Target("text", "Time / Polars", Job("text", "text:feedline"), Job("text, Polars", "text:polars"), "seconds", 1),
    Target("loader", "Epoch / in memory", LOADER, Job("in memory", "loader:in_memory"), "seconds", 0.5),
    Target(
        "loader",
        "Epoch / in memory, hashed and widened as ours is",
        LOADER,
        Job("in memory, same work", "loader:in_memory", {"same_work": True}),
        "seconds",
        None,
    ),
    Target(
        "loader", "Epoch / Ray Data", LOADER, Job("Ray Data's loader", "loader:ray_data", once=True), "seconds", 1 / 15
    ),
    Target(
        "loader-scale",
        "Memory at 20M / 2M rows",
        Job("loader, 20M", "loader:feedline", {"rows": BIG}, once=True),
        LOADER,
        "peak_mb",
        1.25,
    ),
    Target(
        "loader-scale",
        "Bytes read by 2, 7 or 16 workers / cache",
        Job("bytes read", "loader:bytes_read", {"rows": BIG, "workers": [2, 7, 16]}, once=True),
        None,
        "share",
        1.25,
    ),
    *(
        Target("tfrecord", title, _records(ours), _records(peer), _microseconds_per_row, bound)
        for title, ours, peer, bound in (
            ("Reading the cache / TensorFlow", "feedline_reads_the_cache", "tensorflow_reads", 1),
            ("Reading any file / TensorFlow", "feedline_reads_a_source", "tensorflow_reads", None),
            ("Writing / `tfrecord`", "feedline_writes", "package_writes", 0.1),
        )
    ),
    Target("boosting", "Clicks to 50 rounds: time / Polars and XGBoost", BOOSTED, BY_HAND, "seconds", 1),
    Target("boosting", "Clicks to 50 rounds: memory / Polars and XGBoost", BOOSTED, BY_HAND, "peak_mb", 0.5),
    Target(
        "boosting",
        "3,500 rows, whole processes / CatBoost",
        Job("small table", "boosting:small_table", {"learner": "feedline --model gbm"}),
        Job("small table, CatBoost", "boosting:small_table", {"learner": "catboost"}),
        "seconds",
        1,
    ),
    Target(
        "driver",
        "Milliseconds of the driver for each of 200,000 tasks",
        Job("tasks", "driver:feedline", {"backend": "ray"}, once=True),
        None,
        "milliseconds",
        180e3 / 200_000,
    ),
    Target("training", "Share of training spent waiting for data", TO_MODEL, None, "waiting", 0.05),
    Target("models", "Network: memory at 2M / 200k rows", *_ten_times_the_rows("network"), "peak_mb", 1.25),
    Target("models", "gbm: memory at 2M / 200k rows", *_ten_times_the_rows("gbm"), "peak_mb", None),
    Target("models", "gbm: the same, less its bins", *_ten_times_the_rows("gbm"), _megabytes_beside_bins, 1.25),
    Target(
        "models-scale", "Network: memory at 20M / 2M rows", *_ten_times_the_rows("network", BIG // 10), "peak_mb", 1.25
    ),
    Target("models-scale", "gbm: memory at 20M / 2M rows", *_ten_times_the_rows("gbm", BIG // 10), "peak_mb", None),
    Target(
        "models",
        "Epoch with a vocabulary of 500,000 / 1,000",
        Job("500,000 values", "models:vocabulary", {"size": 500_000}),
        Job("1,000 values", "models:vocabulary", {"size": 1000}),
        "epoch",
        2,
    ),
    Target(
        "models",
        "Time to the released network's validation loss / its own",
        Job("network to the loss", "models:to_released_loss", {"released": False}),
        Job("released network", "models:to_released_loss", {"released": True}),
        "seconds",
        0.5,
    ),
    *(
        Target(
            "workers", f"Step on 2 workers / bare {name}", _steps("feedline", name), _steps("bare", name), "step", 1.1
        )
        for name in ("ddp", "horovod")
    ),
    Target(
        "workers",
        "First step / Ray Train",
        Job("first step", "training:feedline_first_step", once=True),
        Job("Ray Train's first step", "training:ray_train_first_step", once=True),
        "first_step",
        0.5,
    ),
    *(
        Target(
            "prediction",
            f"{title} / the bare model on tensors",
            Job(f"batch_predict: {title}", "prediction:feedline", {"raw": raw}),
            Job("bare model", "prediction:bare_model"),
            _microseconds_per_row,
            1 / 0.8,
        )
        for title, raw in (("Raw files", True), ("Prepared data", False))
    ),
    Target(
        "prediction",
        "One record / scikit-learn",
        Job("predict_record", "prediction:feedline_record", once=True),
        Job("scikit-learn's record", "prediction:sklearn_record", once=True),
        "record",
        1 / 20,
    ),
    Target(
        "serving",
        "One record / an empty route + `predict_record`",
        SERVER,
        Job("empty route", "serving:empty_route"),
        "record",
        2,
    ),
    Target(
        "serving",
        "Time a record with 32 clients / a route around scikit-learn",
        SERVER,
        Job("scikit-learn's route", "serving:sklearn_route"),
        "under_load",
        1 / 3,
    ),
    Target("serving", "Memory after 100,000 / 10,000 requests", SERVER, None, "memory_growth", 1.02),
    Target(
        "ludwig",
        "File to model / Ludwig",
        TO_MODEL,
        Job("Ludwig to model", "training:ludwig", once=True),
        "seconds",
        1 / 5,
    ),
    Target("ludwig-clicks", "Clicks / Ludwig", LOCAL, Job("Ludwig", "clicks:ludwig", once=True), "seconds", 1 / 70),
]
