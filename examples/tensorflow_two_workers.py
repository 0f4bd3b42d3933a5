"""Prepared data in a TensorFlow loop on two workers, under MultiWorkerMirroredStrategy."""

import numpy as np
import pandas as pd

import feedline
from feedline import train

BATCH_SIZE = 64  # Over all the workers.


def train_func(config):
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        weights = tf.Variable([0.0, 0.0], aggregation=tf.VariableAggregation.SUM)

    def step(batch):
        features = tf.stack([batch["a"], batch["b"]], axis=1)
        rows = tf.distribute.get_replica_context().all_reduce("sum", tf.cast(tf.size(batch["y"]), tf.float32))
        with tf.GradientTape() as tape:
            # Divided by the global batch's rows, so that uneven shares count as they would on one worker.
            loss = tf.reduce_sum(tf.square(tf.linalg.matvec(features, weights) - batch["y"])) / rows
        weights.assign_sub(config["lr"] * tape.gradient(loss, weights))
        return loss

    train_step = tf.function(
        lambda batch: strategy.reduce("sum", strategy.run(step, (batch,)), None), reduce_retracing=True
    )
    place = {"rank": train.world_rank(), "world_size": train.world_size()}
    for epoch in range(config["epochs"]):
        losses = [train_step(batch) for batch in config["dataset"].to_tf(BATCH_SIZE, epoch=epoch, **place)]
        train.report(loss=float(np.mean(losses)))
    return weights.numpy()


def prepare():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 2)), columns=["a", "b"]).eval("y = 2 * a - b")
    a, b, y = ({"name": name, "type": "number", "preprocessing": {"normalization": None}} for name in rows)
    return feedline.LocalBackend().preprocess(rows, config={"input_features": [a, b], "output_features": [y]})


if __name__ == "__main__":
    config = {"dataset": prepare().train, "lr": 0.1, "epochs": 4}
    with train.Trainer("tensorflow", num_workers=2, logdir="runs") as trainer:
        weights, _ = trainer.run(train_func, config)
    print("Weights:", weights.round(2).tolist())
