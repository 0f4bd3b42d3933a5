"""From a file to boosted trees: the clicks beside Polars and XGBoost by hand, and a small table beside CatBoost."""

from benchmarks.clicks import CATEGORIES, NUMBERS, ONLY_THE_TARGET, TOP, source_of, started

_ROUNDS, _RATE = 50, 0.1
_LEAST_AUC = 0.75


def feedline(folder):
    import xgboost  # noqa: F401

    source, backend = source_of(), started("local", cache_dir=folder)
    yield
    data = backend.preprocess(source, ONLY_THE_TARGET)
    trainer = backend.create_trainer(model="gbm", max_steps=_ROUNDS, learning_rate=_RATE)
    history = trainer.train(data.train, data.validation, save_path=folder / "run")
    yield {"auc": (auc := history[-1]["validation"]["label"]["roc_auc"])}
    assert auc > _LEAST_AUC


def by_hand(folder):
    """With the same settings. A category is its rank in the training rows, which is quickest."""
    import polars as pl
    import xgboost

    source = source_of()
    yield
    frame = pl.scan_parquet(f"{source}/*.parquet").with_columns(bucket=pl.int_range(pl.len()).hash(0) % 10).collect()
    train = frame.lazy().filter(pl.col("bucket") < 7)
    counts = [train.select(name).drop_nulls().group_by(name).len() for name in CATEGORIES]
    tops = pl.collect_all([each.sort("len", descending=True).head(TOP) for each in counts])
    ranks = [
        pl.col(name).cast(pl.Enum(top[name]), strict=False).to_physical()
        for name, top in zip(CATEGORIES, tops, strict=True)
    ]
    frame = frame.select("label", "bucket", *NUMBERS, *ranks)

    def matrix(rows, **more):
        part = frame.filter(rows)
        inputs = part.select(pl.col(NUMBERS + CATEGORIES).cast(pl.Float32)).to_numpy()
        return xgboost.QuantileDMatrix(inputs, part["label"].to_numpy(), **more)

    training = matrix(pl.col("bucket") < 7)
    watched, scores = [(matrix(pl.col("bucket") == 7, ref=training), "validation")], {}
    settings = {"max_depth": 6, "eta": _RATE, "subsample": 0.8, "colsample_bynode": 0.4}
    settings |= {"objective": "binary:logistic", "eval_metric": "logloss"}
    booster = xgboost.train(settings, training, _ROUNDS, evals=watched, evals_result=scores, verbose_eval=False)
    booster.save_model(folder / "model.ubj")
    yield {"loss": (loss := scores["validation"]["logloss"][-1])}
    assert loss < scores["validation"]["logloss"][0]


def small_table(folder, learner):
    """Train on the arena's 3,564 credit applications and predict for 890 more, in whole processes."""
    from benchmarks import arena

    table = arena.TABLES["credit"]
    arena.write(table, folder)
    yield
    result = arena.score(learner, table, folder)
    yield
    assert result["error"] < 0.2
