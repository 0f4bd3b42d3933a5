"""Training, in the calling process or on Ray workers. Importing this needs no framework; using it says which."""

from typing import TYPE_CHECKING

from feedline._lazy import lazy_exports

if TYPE_CHECKING:
    from feedline.train._callback import TrainingCallback
    from feedline.train._ddp import TorchConfig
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
    "Backend",
    "BackendConfig",
    "CheckpointStrategy",
    "HorovodConfig",
    "JsonLoggerCallback",
    "MLflowLoggerCallback",
    "ModelTrainer",
    "PrintCallback",
    "SGDCallback",
    "SGDIterator",
    "TBXLoggerCallback",
    "TensorflowConfig",
    "TorchConfig",
    "TorchTensorboardProfilerCallback",
    "TorchWorkerProfiler",
    "Trainer",
    "TrainingCallback",
    "TrainingInterrupted",
    "TrainingIterator",
    "WorkerError",
    "WorkersLostError",
    "accelerate",
    "backward",
    "enable_reproducibility",
    "get_dataset_shard",
    "get_device",
    "load_checkpoint",
    "local_rank",
    "prepare_data_loader",
    "prepare_dataset_shard",
    "prepare_model",
    "prepare_optimizer",
    "report",
    "save_checkpoint",
    "world_rank",
    "world_size",
]

__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "._callback": ["TrainingCallback"],
        "._ddp": ["TorchConfig"],
        "._failures": ["TrainingInterrupted", "WorkerError", "WorkersLostError"],
        "._horovod": ["HorovodConfig"],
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
    },
    submodules=["backend", "callbacks", "horovod", "metrics", "tensorflow", "torch"],
)
