"""Your own torch loop on two workers, with shards, reports and checkpoints."""

import numpy as np
import pandas as pd
import torch

from feedline import train


def train_func(config):
    model = torch.nn.Linear(2, 1)
    # After a worker is lost, the function starts again from here.
    checkpoint = train.load_checkpoint() or {"epoch": -1, "model": model.state_dict()}
    model.load_state_dict(checkpoint["model"])
    shared_model = train.torch.prepare_model(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=config["lr"])

    first = checkpoint["epoch"] + 1
    for epoch, shard in enumerate(train.get_dataset_shard().iter_epochs(config["epochs"], start_epoch=first), first):
        batches = shard.to_torch(
            label_column="y", label_column_dtype=torch.float32, feature_column_dtypes=torch.float32, batch_size=32
        )
        for features, label in batches:
            loss = torch.nn.functional.mse_loss(shared_model(features), label)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        train.report(epoch=epoch, loss=loss)
        train.save_checkpoint(epoch=epoch, loss=loss.item(), model=model.state_dict())


if __name__ == "__main__":
    # A path, a URL, a Ray Dataset or prepared data would do as well.
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 2)), columns=["a", "b"]).eval("y = 2 * a - b")

    trainer = train.Trainer("torch", num_workers=2, logdir="runs")
    trainer.start()
    trainer.run(
        train_func,
        config={"lr": 0.1, "epochs": 4},
        dataset=rows,
        callbacks=[train.JsonLoggerCallback()],
        checkpoint_strategy=train.CheckpointStrategy(1, "loss", "min"),
    )
    trainer.shutdown()
    print("Weights:", trainer.best_checkpoint["model"]["weight"].round(decimals=2).tolist())
    print("Kept in", trainer.best_checkpoint_path)
