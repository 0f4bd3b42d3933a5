"""What `initialize_pytorch` and `initialize_tensorflow` do in the process that trains."""

from typing import Any, Self

import pydantic

from feedline._support.extras import require
from feedline._support.options import Options
from feedline._workers import show_gpus


class Setup(Options):
    gpus: int | str | list[int] | None = None
    """Which of the machine's GPUs to use; -1 for none."""
    gpu_memory_limit: pydantic.PositiveFloat | None = None
    """In MiB."""
    allow_parallel_threads: bool = True

    @classmethod
    def of(cls, *args: Any, **kwargs: Any) -> Self:
        return cls.parse(dict(zip(cls.model_fields, args, strict=False)) | kwargs, "initialize")

    @property
    def hides_gpus(self) -> bool:
        return self.gpus in (-1, "-1", [-1], [], "")

    def on_ray_worker(self) -> Self:
        """Ray has already given the worker its GPUs."""
        return self if self.hides_gpus else self.model_copy(update={"gpus": None})

    def torch(self) -> None:
        self._choose_gpus()
        torch = require("torch", "torch")
        if not self.allow_parallel_threads:
            torch.set_num_threads(1)
        for device in range(torch.cuda.device_count() if self.gpu_memory_limit else 0):
            total = torch.cuda.get_device_properties(device).total_memory
            torch.cuda.set_per_process_memory_fraction(min(1.0, (self.gpu_memory_limit or 0) * 2**20 / total), device)

    def tensorflow(self) -> None:
        self._choose_gpus()
        config = require("tensorflow", "tensorflow").config
        if not self.allow_parallel_threads:
            config.threading.set_intra_op_parallelism_threads(1)
            config.threading.set_inter_op_parallelism_threads(1)
        for device in config.list_physical_devices("GPU"):
            if self.gpu_memory_limit:
                limit = config.LogicalDeviceConfiguration(memory_limit=self.gpu_memory_limit)
                config.set_logical_device_configuration(device, [limit])
            else:
                config.experimental.set_memory_growth(device, True)

    def _choose_gpus(self) -> None:
        if self.gpus is not None:
            show_gpus([] if self.hides_gpus else self.gpus if isinstance(self.gpus, list) else [self.gpus])
