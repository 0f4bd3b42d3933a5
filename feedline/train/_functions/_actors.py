"""The worker group as instances of a user's class."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from feedline._execution import ray_cluster
from feedline._support.extras import require
from feedline._workers import Executor, RayGroup, Worker, explaining_pickling
from feedline.errors import ConfigError, TrainingError


class TrainWorkerGroup:
    """Ray actor handles, by rank. Nothing restarts an actor that dies."""

    def __init__(
        self, new_executor: Callable[..., Executor], train_cls: type, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        if not isinstance(train_cls, type):
            raise ConfigError(f"train_cls must be a plain class, not {train_cls!r}.")
        self._executor = new_executor(actor_class=_actor_class(train_cls))
        assert isinstance(self._executor.group, RayGroup)
        self._group = self._executor.group
        self._executor.start()
        try:
            with explaining_pickling():
                made = [actor.feedline_construct.remote(args, kwargs) for actor in self._group.actors]
            self._group.gather(made)
        except BaseException:
            self._group.shutdown()
            self.shutdown()
            raise

    def __len__(self) -> int:
        return len(self._group)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._group.actors)

    def __getitem__(self, rank: int | slice) -> Any:
        if not self._group.actors:
            raise TrainingError("This group of workers has been shut down.")
        return self._group.actors[rank]

    def shutdown(self, patience_s: float = 5) -> None:
        """Stop the actors, giving calls in progress `patience_s` to end."""
        if self._group.actors and ray_cluster.is_connected():
            queued = self._group.execute_async(int)  # Behind whatever the actors are doing.
            if require("ray", "ray").wait(queued, num_returns=len(queued), timeout=patience_s)[1]:
                self._group.shutdown()
        self._executor.shutdown()


def _actor_class(train_cls: Any) -> Any:
    class Actor(train_cls, Worker):
        def __init__(self) -> None:
            """The user's constructor waits for the backend, so that it can already use collectives."""

        def feedline_construct(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
            train_cls.__init__(self, *args, **kwargs)

    Actor.__name__ = Actor.__qualname__ = train_cls.__name__
    return Actor
