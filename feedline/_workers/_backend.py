"""Plug-ins that prepare a group of workers for a distributed framework."""

from typing import Any

from feedline._workers._group import WorkerGroup


class Backend:
    """Hooks around a group's life. They run on the driver, and reach the workers through `worker_group.execute`."""

    def on_start(self, worker_group: WorkerGroup, backend_config: Any) -> None:
        """Called when the workers are up, before any training function.

        Args:
            worker_group: The workers.
            backend_config: The `BackendConfig` that named this class.
        """

    def on_shutdown(self, worker_group: WorkerGroup, backend_config: Any) -> None:
        """Called before healthy workers are stopped.

        Args:
            worker_group: The workers.
            backend_config: The `BackendConfig` that named this class.
        """

    def handle_failure(self, worker_group: WorkerGroup, failed_worker_indexes: list[int], backend_config: Any) -> None:
        """Make the group fit to run again after workers were lost. The others have been stopped too.

        Args:
            worker_group: The workers.
            failed_worker_indexes: The ranks that were lost.
            backend_config: The `BackendConfig` that named this class.
        """
        worker_group.shutdown()
        worker_group.start()
        self.on_start(worker_group, backend_config=backend_config)


class BackendConfig:
    """A backend's settings."""

    @property
    def backend_cls(self) -> type[Backend]:
        return Backend
