"""Training, in the calling process or on Ray workers. Importing this needs no framework; using it says which."""

from feedline._workers import (
    Backend,
    BackendConfig,
    HorovodConfig,
    TorchConfig,
    TrainingInterrupted,
    WorkerError,
    WorkersLostError,
)
from feedline.train import horovod as horovod
from feedline.train._callbacks import Callback, MainCallback, TrainingCallback
from feedline.train._estimator._estimator import Estimator, PyTorchRayEstimator
from feedline.train._estimator._orca import init_orca_context, stop_orca_context
from feedline.train._estimator._xshards import XShards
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
from feedline.train._settings import TrainerSettings as TrainerSettings
from feedline.train._streams._dataset import Dataset
from feedline.train._streams._trainer import TorchTrainer
from feedline.train._trainer import ModelTrainer
from feedline.train.callbacks import (
    JsonLoggerCallback,
    MLflowLoggerCallback,
    ModelCheckpoint,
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
