"""Training, in the calling process or on Ray workers. Importing this needs no framework; using it says which."""

from typing import TYPE_CHECKING

from feedline._lazy import lazy_exports

if TYPE_CHECKING:
    from feedline.train._callback import TrainingCallback
    from feedline.train._ddp import TorchConfig
    from feedline.train._failures import TrainingInterrupted, WorkerError, WorkersLostError
    from feedline.train._horovod import HorovodConfig
    from feedline.train._trainer import ModelTrainer
    from feedline.train.backend import Backend, BackendConfig

__all__ = [
    "Backend",
    "BackendConfig",
    "HorovodConfig",
    "ModelTrainer",
    "TorchConfig",
    "TrainingCallback",
    "TrainingInterrupted",
    "WorkerError",
    "WorkersLostError",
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
    },
)
