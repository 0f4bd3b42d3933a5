"""Callbacks for `Trainer.run`, `create_trainer` and the estimator. They run on the driver."""

from feedline.train._callback import TrainingCallback
from feedline.train.callbacks._loggers import JsonLoggerCallback, PrintCallback, TBXLoggerCallback
from feedline.train.callbacks._mlflow import MLflowLoggerCallback
from feedline.train.callbacks._profiler import TorchTensorboardProfilerCallback

SGDCallback = TrainingCallback

__all__ = [
    "JsonLoggerCallback",
    "MLflowLoggerCallback",
    "PrintCallback",
    "SGDCallback",
    "TBXLoggerCallback",
    "TorchTensorboardProfilerCallback",
    "TrainingCallback",
]
