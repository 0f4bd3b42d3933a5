"""A plain Horovod training function on two workers. Run `feedline install-horovod` once first."""

import torch
from torch.utils.data import DataLoader, TensorDataset

from feedline import train


def train_func(config):
    import horovod.torch as hvd

    hvd.init()
    features = torch.randn(1000, 2, generator=torch.Generator().manual_seed(0))
    rows = TensorDataset(features, features @ torch.tensor([[2.0], [-1.0]]))
    loader = train.torch.prepare_data_loader(DataLoader(rows, batch_size=32, shuffle=True))

    model = torch.nn.Linear(2, 1)
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=config["lr"]), model.named_parameters())
    for _ in range(config["epochs"]):
        for inputs, label in loader:
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(model(inputs), label)
            loss.backward()
            optimizer.step()
        train.report(loss=loss.item())
    return model.weight.detach()


if __name__ == "__main__":
    with train.Trainer("horovod", num_workers=2, logdir="runs") as trainer:
        rounds = trainer.run_iterator(train_func, {"lr": 0.1, "epochs": 4})
        for reports in rounds:
            print("Loss on each worker:", [report["loss"] for report in reports])
        print("Weights:", rounds.get_final_results()[0].round(decimals=2).tolist())
