"""Orca's estimator: fit, evaluate and predict on a frame, with two Ray workers.

The frame could as well be a Spark frame, a Ray Dataset or a path.
"""

import numpy as np
import pandas as pd
import torch
from torch import nn

from feedline.train import Estimator, init_orca_context, stop_orca_context
from feedline.train.metrics import AUC, Accuracy


def model_creator(config):
    return nn.Sequential(nn.Linear(2, config["width"]), nn.ReLU(), nn.Linear(config["width"], 1), nn.Sigmoid())


def optimizer_creator(model, config):
    return torch.optim.Adam(model.parameters(), lr=config["lr"])


points = pd.DataFrame(np.random.default_rng(0).normal(size=(2500, 2)), columns=["x", "y"])
points["inside"] = np.hypot(points["x"], points["y"]) < 1.2
train, validation, test = points[:1500], points[1500:2000], points[2000:]
columns = {"feature_cols": ["x", "y"], "label_cols": ["inside"]}

init_orca_context()
estimator = Estimator.from_torch(
    model=model_creator,
    optimizer=optimizer_creator,
    loss=nn.BCELoss(),
    metrics=[Accuracy(), AUC()],
    config={"width": 32, "lr": 0.03},
    backend="ray",  # or "horovod"
    workers_per_node=2,
)
for record in estimator.fit(train, epochs=4, batch_size=100, validation_data=validation, **columns):
    print(f"epoch {record['epoch']}: loss {record['train_loss']:.3f}, validation AUC {record['val_auc']:.3f}")
print("test accuracy", estimator.evaluate(test, batch_size=250, **columns)["Accuracy"])
print(estimator.predict(test, batch_size=250, feature_cols=["x", "y"]).head())
stop_orca_context()
