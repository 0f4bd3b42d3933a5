"""Tune the trees with Ray Tune. The rows are prepared once, and the scheduler ends each trial that falls behind.

It needs the extras feedline[tune,gbm].
"""

import tempfile

import numpy as np
import pandas as pd
from ray import tune

import feedline
from feedline.train import TrainingCallback

EPOCHS = 8


class Report(TrainingCallback):
    def handle_result(self, results, **info):
        tune.report({"loss": results[0]["validation_loss"]})  # It does not return in a trial that is stopped.


def create_trainer(settings, **arguments):
    model = {"type": "gbm", "members": 1, "max_depth": settings["max_depth"]}
    return feedline.LocalBackend().create_trainer(model=model, epochs=EPOCHS, early_stop=-1, **arguments)


def trial(settings, data):
    create_trainer(settings, callbacks=[Report()]).train(data.train, data.validation)


frame = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 3)), columns=["a", "b", "c"]).eval("y = a * b + c")

# The backend joins a cluster, or starts one on loopback. Left to itself, Tune would listen on every interface.
with tempfile.TemporaryDirectory() as folder, feedline.RayBackend(cache_dir=f"{folder}/cache") as backend:
    data = backend.preprocess(frame, {"output_features": [{"name": "y"}]})
    results = tune.Tuner(
        tune.with_parameters(trial, data=data),
        param_space={"max_depth": tune.grid_search([6, 4, 1])},
        tune_config=tune.TuneConfig(
            metric="loss",
            mode="min",
            scheduler=tune.schedulers.ASHAScheduler(max_t=EPOCHS, grace_period=2, reduction_factor=2),
            max_concurrent_trials=1,  # So that the example always ends alike. Leave it out to fill the cluster.
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(storage_path=f"{folder}/trials", verbose=0),
    ).fit()
    print(f"epochs by trial: {[result.metrics['training_iteration'] for result in results]}")
    print(f"failed trials: {results.num_errors}")
    print(f"best settings: {results.get_best_result().config}")

    # The validation rows chose the settings, so only the test rows give a fair score.
    trainer = create_trainer(results.get_best_result().config)
    trainer.train(data.train, data.validation, data.test, save_path=f"{folder}/run")
    print(f"test r2: {trainer.test_metrics['y']['r2']:.3f}")
