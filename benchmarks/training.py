"""From a file to a model, and what two workers cost beside bare DDP, bare Horovod and Ray Train."""

import time

from benchmarks.clicks import CATEGORIES, NUMBERS, config_of, source_of, started

ROWS, BATCH = 200_000, 1024
_EPOCHS = 3


def feedline(folder):
    """Preprocess, train one epoch, evaluate."""
    import torch._dynamo  # noqa: F401 (the first optimizer imports it)

    import feedline.train._trainer  # noqa: F401

    source, backend = source_of(rows=ROWS), started("local", cache_dir=folder)
    yield
    data = backend.preprocess(source, config_of())
    trainer = backend.create_trainer(epochs=1, batch_size=BATCH)
    (epoch,) = trainer.train(data.train, data.validation, data.test, save_path=folder / "run")
    yield {"waiting": epoch["data_seconds"] / epoch["seconds"]}
    assert trainer.test_metrics["label"]["roc_auc"] > 0.7


def ludwig(folder):
    from ludwig.api import LudwigModel

    config = config_of() | {
        "combiner": {"type": "concat", "num_fc_layers": 2, "output_size": 128},
        "trainer": {"epochs": 1, "batch_size": BATCH},
    }
    source, model = source_of(rows=ROWS), LudwigModel(config, backend={"type": "local", "cache_dir": str(folder)})
    yield
    statistics = model.train(dataset=source, data_format="parquet", output_directory=str(folder / "run"))
    yield
    assert next(iter(statistics)).test["label"]["roc_auc"][-1] > 0.5


def _on_ray(folder, strategy):
    backend = started("ray", cache_dir=folder, trainer={"strategy": strategy, "num_workers": 2})
    return backend, backend.preprocess(source_of(rows=ROWS), config_of())


def feedline_steps(folder, strategy):
    """With the network that a bare loop can train: the latest version needs an optimizer of its own."""
    from feedline.models import DefaultNetwork

    backend, data = _on_ray(folder, strategy)
    preprocessor = data.preprocessor
    yield
    settings = {"model_creator": lambda config: DefaultNetwork(preprocessor), "epochs": _EPOCHS, "batch_size": BATCH}
    history = backend.create_trainer(**settings).train(data.train)
    yield {"step": min(epoch["seconds"] for epoch in history[1:]) / data.train.steps(BATCH)}
    assert history[-1]["train_loss"] < history[0]["train_loss"]
    backend.shutdown()


def bare_steps(folder, strategy):
    """The same network and optimizer in the framework's plainest loop, on tensors in memory."""
    from feedline.train import Trainer

    backend, data = _on_ray(folder, strategy)
    trainer = Trainer("horovod" if strategy == "horovod" else "torch", num_workers=2)
    trainer.start()
    yield
    results = trainer.run(_bare_loop, {"dataset": data.train, "strategy": strategy})
    yield {"step": results[0]["seconds"] / data.train.steps(BATCH)}
    assert results[0]["last_loss"] < 0.69
    trainer.shutdown()
    backend.shutdown()


def _bare_loop(config):
    import torch

    from feedline import models, train

    dataset = config["dataset"]
    torch.set_num_threads(1)
    batches = list(dataset.to_torch(BATCH, rank=train.world_rank(), world_size=train.world_size()))
    model = models.DefaultNetwork(dataset.preprocessor)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    if config["strategy"] == "horovod":
        import horovod.torch as hvd

        hvd.init()
        hvd.broadcast_parameters(model.state_dict(), root_rank=0)
        optimizer = hvd.DistributedOptimizer(optimizer, named_parameters=model.named_parameters())
    else:
        model = torch.nn.parallel.DistributedDataParallel(model)
    seconds = []
    for _ in range(_EPOCHS):
        began = time.perf_counter()
        for batch in batches:
            optimizer.zero_grad()
            logits = model({name: batch[name] for name in NUMBERS + CATEGORIES})["label"]
            loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, batch["label"])
            loss.backward()
            optimizer.step()
        seconds.append(time.perf_counter() - began)
    return {"seconds": min(seconds[1:]), "last_loss": loss.item()}


def feedline_first_step(folder):
    """A run of one step, from asking for workers to having the result."""
    import torch  # noqa: F401

    backend, data = _on_ray(folder, "ddp")
    yield
    began = time.time()
    history = backend.create_trainer(max_steps=1, batch_size=BATCH).train(data.train)
    yield {"first_step": time.time() - began}
    assert history[-1]["step"] == 1
    backend.shutdown()


def ray_train_first_step(folder):
    """To the end of the step alone: `fit` then waits long for its placement group's cleaner to stop."""
    backend, data = _on_ray(folder, "ddp")
    import ray.train.torch
    import torch

    from feedline import models

    def one_step():
        model = ray.train.torch.prepare_model(models.DefaultNetwork(data.preprocessor))
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        batch = next(iter(data.train.to_torch(BATCH)))
        model({name: batch[name] for name in NUMBERS + CATEGORIES})["label"].mean().backward()
        optimizer.step()
        (folder / "stepped").touch()

    yield
    began = time.time()
    settings = {
        "scaling_config": ray.train.ScalingConfig(num_workers=2),
        "run_config": ray.train.RunConfig(storage_path=str(folder)),
    }
    result = ray.train.torch.TorchTrainer(one_step, **settings).fit()
    yield {"first_step": (folder / "stepped").stat().st_mtime - began}
    assert result.error is None
    backend.shutdown()
