"""What the stored examples were made from. Changing it would part them from their expected values."""

import torch

import feedline

RECORDS = [{"x": n / 4, "colour": "rgb"[n % 3], "tags": "a b c"[: 1 + n % 5], "y": n > 9} for n in range(20)]
CONFIG = {
    "input_features": [
        {"name": "x", "type": "number"},
        {"name": "colour", "type": "category"},
        {"name": "tags", "type": "set"},
    ],
    "output_features": [{"name": "y", "type": "binary"}],
}


def train(data, run, *, steps, rate=0.1, resume=False):
    """The default network. Plain SGD has no state, which keeps the checkpoint small."""
    trainer = feedline.LocalBackend().create_trainer(
        optimizer_creator=lambda model, config: torch.optim.SGD(model.parameters(), lr=rate),
        batch_size=4,
        max_steps=steps,
    )
    trainer.train(data.train, save_path=run, resume=resume)
    return trainer
