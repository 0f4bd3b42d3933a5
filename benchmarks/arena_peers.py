"""The learners that the arena compares with: `python -m benchmarks.arena_peers NAME FOLDER TARGET TYPE [SECONDS]`.

Each learns from FOLDER/seen.csv, and writes its predictions for FOLDER/unseen.csv to FOLDER/NAME.npy: a
number for each row, or a probability for each class, in sorted order. This module imports nothing of Feedline's, since
AutoGluon runs in an environment of its own.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd


def _coded(seen: pd.DataFrame, unseen: pd.DataFrame, target: str, kind: str) -> tuple[pd.Series, list[str]]:
    """Takes the target out of `seen`, and makes the text columns of both frames categorical."""
    y = seen.pop(target)
    words = list(seen.select_dtypes(exclude=["number", "bool"]))
    for column in words:
        labels = pd.CategoricalDtype(sorted({*seen[column].fillna(""), *unseen[column].fillna("")}))
        seen[column], unseen[column] = (frame[column].fillna("").astype(labels) for frame in (seen, unseen))
    return y if kind == "number" else y.astype("category").cat.codes, words


def catboost(seen: pd.DataFrame, unseen: pd.DataFrame, target: str, kind: str) -> np.ndarray:
    """The library's defaults, stopped early on an eighth of the rows."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    (y, words), cut = _coded(seen, unseen, target, kind), len(seen) // 8
    learner = CatBoostRegressor if kind == "number" else CatBoostClassifier
    model = learner(cat_features=words, verbose=0, allow_writing_files=False, early_stopping_rounds=100)
    model.fit(seen[cut:], y[cut:], eval_set=(seen[:cut], y[:cut]))
    return model.predict(unseen) if kind == "number" else model.predict_proba(unseen)


def lightgbm(seen: pd.DataFrame, unseen: pd.DataFrame, target: str, kind: str) -> np.ndarray:
    """The library's defaults, stopped early on an eighth of the rows."""
    from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping

    (y, _), cut = _coded(seen, unseen, target, kind), len(seen) // 8
    model = (LGBMRegressor if kind == "number" else LGBMClassifier)(n_estimators=2000, verbose=-1)
    model.fit(seen[cut:], y[cut:], eval_X=seen[:cut], eval_y=y[:cut], callbacks=[early_stopping(50, verbose=False)])
    return model.predict(unseen) if kind == "number" else model.predict_proba(unseen)


def autogluon(seen: pd.DataFrame, unseen: pd.DataFrame, target: str, kind: str, seconds: str = "60") -> np.ndarray:
    """Five bagged folds, scored by the arena's own error. The folds run in turn, or AutoGluon would start Ray."""
    from autogluon.tabular import TabularPredictor

    problem, metric = {
        "number": ("regression", "root_mean_squared_error"),
        "binary": ("binary", "roc_auc"),
        "category": ("multiclass", "log_loss"),
    }[kind]
    with tempfile.TemporaryDirectory() as folder:
        model = TabularPredictor(target, problem_type=problem, eval_metric=metric, path=folder, verbosity=0)
        model.fit(
            seen,
            time_limit=float(seconds),
            num_bag_folds=5,
            excluded_model_types=["FASTAI"],
            ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
        )
        if kind == "number":
            return model.predict(unseen).to_numpy()
        return model.predict_proba(unseen).sort_index(axis=1).to_numpy()


PEERS = {peer.__name__: peer for peer in (catboost, lightgbm, autogluon)}

if __name__ == "__main__":
    name, folder, *arguments = sys.argv[1:]
    with contextlib.redirect_stdout(sys.stderr):
        predicted = PEERS[name](*(pd.read_csv(Path(folder, f"{part}.csv")) for part in ("seen", "unseen")), *arguments)
    np.save(Path(folder, f"{name}.npy"), predicted)
