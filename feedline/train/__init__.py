"""Training, in the calling process or on Ray workers. Importing this needs no framework; using it says which."""

from typing import TYPE_CHECKING

from feedline._lazy import lazy_exports

if TYPE_CHECKING:
    from feedline.train._callback import TrainingCallback
    from feedline.train._ddp import TorchConfig
    from feedline.train._estimator._callbacks import Callback, MainCallback, ModelCheckpoint
    from feedline.train._estimator._estimator import Estimator, PyTorchRayEstimator
    from feedline.train._estimator._orca import init_orca_context, stop_orca_context
    from feedline.train._estimator._xshards import XShards
    from feedline.train._failures import TrainingInterrupted, WorkerError, WorkersLostError
    from feedline.train._functions._keeping import CheckpointStrategy
    from feedline.train._functions._run import SGDIterator, TrainingIterator
    from feedline.train._functions._trainer import Trainer
    from feedline.train._functions._worker import (
        get_dataset_shard,
        load_checkpoint,
        local_rank,
        report,
        save_checkpoint,
        world_rank,
        world_size,
    )
    from feedline.train._horovod import HorovodConfig
    from feedline.train._streams._dataset import Dataset
    from feedline.train._streams._trainer import TorchTrainer
    from feedline.train._trainer import ModelTrainer
    from feedline.train.backend import Backend, BackendConfig
    from feedline.train.callbacks import (
        JsonLoggerCallback,
        MLflowLoggerCallback,
        PrintCallback,
        SGDCallback,
        TBXLoggerCallback,
        TorchTensorboardProfilerCallback,
    )
    from feedline.train.metrics import (
        AUC,
        AUROC,
        MAE,
        MSE,
        RMSE,
        Accuracy,
        BinaryAccuracy,
        BinaryCrossEntropy,
        CategoricalAccuracy,
        CategoricalCrossEntropy,
        F1Score,
        KLDivergence,
        Metric,
        Poisson,
        Precision,
        Recall,
        SparseCategoricalAccuracy,
        SparseCategoricalCrossEntropy,
        Top5Accuracy,
    )
    from feedline.train.tensorflow import TensorflowConfig, prepare_dataset_shard
    from feedline.train.torch import (
        TorchWorkerProfiler,
        accelerate,
        backward,
        enable_reproducibility,
        get_device,
        prepare_data_loader,
        prepare_model,
        prepare_optimizer,
    )

__all__ = [
    "AUC",
    "AUROC",
    "MAE",
    "MSE",
    "RMSE",
    "Accuracy",
    "Backend",
    "BackendConfig",
    "BinaryAccuracy",
    "BinaryCrossEntropy",
    "Callback",
    "CategoricalAccuracy",
    "CategoricalCrossEntropy",
    "CheckpointStrategy",
    "Dataset",
    "Estimator",
    "F1Score",
    "HorovodConfig",
    "JsonLoggerCallback",
    "KLDivergence",
    "MLflowLoggerCallback",
    "MainCallback",
    "Metric",
    "ModelCheckpoint",
    "ModelTrainer",
    "Poisson",
    "Precision",
    "PrintCallback",
    "PyTorchRayEstimator",
    "Recall",
    "SGDCallback",
    "SGDIterator",
    "SparseCategoricalAccuracy",
    "SparseCategoricalCrossEntropy",
    "TBXLoggerCallback",
    "TensorflowConfig",
    "Top5Accuracy",
    "TorchConfig",
    "TorchTensorboardProfilerCallback",
    "TorchTrainer",
    "TorchWorkerProfiler",
    "Trainer",
    "TrainingCallback",
    "TrainingInterrupted",
    "TrainingIterator",
    "WorkerError",
    "WorkersLostError",
    "XShards",
    "accelerate",
    "backward",
    "enable_reproducibility",
    "get_dataset_shard",
    "get_device",
    "init_orca_context",
    "load_checkpoint",
    "local_rank",
    "prepare_data_loader",
    "prepare_dataset_shard",
    "prepare_model",
    "prepare_optimizer",
    "report",
    "save_checkpoint",
    "stop_orca_context",
    "world_rank",
    "world_size",
]

__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "._callback": ["TrainingCallback"],
        "._ddp": ["TorchConfig"],
        "._estimator._callbacks": ["Callback", "MainCallback", "ModelCheckpoint"],
        "._estimator._estimator": ["Estimator", "PyTorchRayEstimator"],
        "._estimator._orca": ["init_orca_context", "stop_orca_context"],
        "._estimator._xshards": ["XShards"],
        "._failures": ["TrainingInterrupted", "WorkerError", "WorkersLostError"],
        "._horovod": ["HorovodConfig"],
        "._streams._dataset": ["Dataset"],
        "._streams._trainer": ["TorchTrainer"],
        "._trainer": ["ModelTrainer"],
        ".backend": ["Backend", "BackendConfig"],
        "._functions._keeping": ["CheckpointStrategy"],
        "._functions._run": ["SGDIterator", "TrainingIterator"],
        "._functions._trainer": ["Trainer"],
        "._functions._worker": [
            "get_dataset_shard",
            "load_checkpoint",
            "local_rank",
            "report",
            "save_checkpoint",
            "world_rank",
            "world_size",
        ],
        ".callbacks": [
            "JsonLoggerCallback",
            "MLflowLoggerCallback",
            "PrintCallback",
            "SGDCallback",
            "TBXLoggerCallback",
            "TorchTensorboardProfilerCallback",
        ],
        ".tensorflow": ["TensorflowConfig", "prepare_dataset_shard"],
        ".torch": [
            "TorchWorkerProfiler",
            "accelerate",
            "backward",
            "enable_reproducibility",
            "get_device",
            "prepare_data_loader",
            "prepare_model",
            "prepare_optimizer",
        ],
        ".metrics": [
            "AUC",
            "AUROC",
            "MAE",
            "MSE",
            "RMSE",
            "Accuracy",
            "BinaryAccuracy",
            "BinaryCrossEntropy",
            "CategoricalAccuracy",
            "CategoricalCrossEntropy",
            "F1Score",
            "KLDivergence",
            "Metric",
            "Poisson",
            "Precision",
            "Recall",
            "SparseCategoricalAccuracy",
            "SparseCategoricalCrossEntropy",
            "Top5Accuracy",
        ],
    },
    submodules=["backend", "callbacks", "horovod", "metrics", "tensorflow", "torch"],
)
