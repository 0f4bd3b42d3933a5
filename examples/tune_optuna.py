"""Tune the network with Optuna. The rows are prepared once, and a callback ends each trial that falls behind.

It needs optuna and the extra feedline[torch].
"""

import tempfile

import numpy as np
import optuna
import pandas as pd

import feedline
from feedline.train import TrainingCallback

EPOCHS = 8


class Prune(TrainingCallback):
    def __init__(self, trial):
        self.trial = trial

    def handle_result(self, results, **info):
        self.trial.report(results[0]["validation_loss"], step=results[0]["epoch"])
        if self.trial.should_prune():
            raise optuna.TrialPruned


def create_trainer(settings, **arguments):
    model = {"type": "network", "width": settings["width"]}
    return backend.create_trainer(model=model, learning_rate=settings["learning_rate"], epochs=EPOCHS, **arguments)


def objective(trial):
    trial.suggest_float("learning_rate", 1e-5, 1e-1, log=True)
    trial.suggest_categorical("width", [16, 64])
    history = create_trainer(trial.params, callbacks=[Prune(trial)]).train(data.train, data.validation)
    return min(epoch["validation_loss"] for epoch in history)


frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 3)), columns=["a", "b", "c"]).eval("y = a * b + c")

with tempfile.TemporaryDirectory() as folder:
    backend = feedline.LocalBackend(cache_dir=f"{folder}/cache")
    data = backend.preprocess(frame, {"output_features": [{"name": "y"}]})

    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(seed=0), pruner=optuna.pruners.MedianPruner(n_startup_trials=2)
    )
    study.optimize(objective, n_trials=6)
    print(f"epochs by trial: {[trial.last_step for trial in study.trials]}")
    print(f"best settings: {study.best_params}")

    # The validation rows chose the settings, so only the test rows give a fair score.
    trainer = create_trainer(study.best_params)
    trainer.train(data.train, data.validation, data.test, save_path=f"{folder}/run")
    print(f"test r2: {trainer.test_metrics['y']['r2']:.3f}")
