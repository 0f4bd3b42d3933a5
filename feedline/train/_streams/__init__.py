"""RaySGD's streaming `Dataset` and its `TorchTrainer`."""
