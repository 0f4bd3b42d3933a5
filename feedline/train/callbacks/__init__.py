"""Callbacks for `Trainer.run`, `create_trainer` and the estimator."""

from feedline.train._callbacks import TrainingCallback
from feedline.train.callbacks._checkpoint import ModelCheckpoint
from feedline.train.callbacks._loggers import JsonLoggerCallback, PrintCallback, TBXLoggerCallback
from feedline.train.callbacks._mlflow import MLflowLoggerCallback
from feedline.train.callbacks.profile import TorchTensorboardProfilerCallback

SGDCallback = TrainingCallback

__all__ = [
    "JsonLoggerCallback",
    "MLflowLoggerCallback",
    "ModelCheckpoint",
    "PrintCallback",
    "SGDCallback",
    "TBXLoggerCallback",
    "TorchTensorboardProfilerCallback",
    "TrainingCallback",
]
