"""A run's config, metrics and files in MLflow."""

import itertools
import os
import re
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from feedline._support.extras import require
from feedline.errors import ConfigError
from feedline.train._settings import storable_config
from feedline.train.callbacks._loggers import Folder, FolderCallback
from feedline.train.callbacks._values import chosen, flat, measurements, one_rank

_DEFAULT_EXPERIMENT = "Default"


class MLflowLoggerCallback(FolderCallback):
    """Makes an MLflow run of each run: its config as parameters, and one worker's numbers as metrics.

    Args:
        tracking_uri: By default MLflow's own setting, or else `mlruns` in `logdir`.
        registry_uri: Of MLflow's model registry.
        experiment_id: Of an experiment that exists.
        experiment_name: Of one that is made if it is new.
        tags: For the MLflow run.
        save_artifact: Whether to upload `logdir` when the run ends.
        logdir: A local folder. By default, the run's.
        worker_to_log: The rank whose reports count.
    """

    def __init__(
        self,
        tracking_uri: str | None = None,
        registry_uri: str | None = None,
        experiment_id: str | None = None,
        experiment_name: str | None = None,
        tags: Mapping[str, Any] | None = None,
        save_artifact: bool = False,
        logdir: Folder = None,
        worker_to_log: int = 0,
    ) -> None:
        super().__init__(logdir)
        self._ranks = one_rank(worker_to_log)
        self._tracking_uri, self._registry_uri = tracking_uri and os.fspath(tracking_uri), registry_uri
        self._experiment_id, self._experiment_name = experiment_id, experiment_name
        self._tags = {str(name): str(value) for name, value in (tags or {}).items()}
        self._save_artifact = save_artifact
        self.run_id: str | None = None
        """MLflow's name for the latest run."""
        _mlflow()

    def start_training(self, logdir: str, config: dict[str, Any] | None = None, **info: Any) -> None:
        mlflow, folder = _mlflow(), self._open(logdir)
        configured = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
        uri = self._tracking_uri or configured or (folder.resolve() / "mlruns").as_uri()
        if urlsplit(uri).scheme in ("", "file"):
            # MLflow wants to be told that a folder is meant, and its small distribution has no database.
            os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")
        # A client of our own leaves the user's active run and tracking URI alone.
        self._client = mlflow.MlflowClient(uri, self._registry_uri)
        self.run_id = self._client.create_run(self._experiment(), tags=self._tags).info.run_id
        self._rounds = 0
        self._metric_names: dict[str, str] = {}
        settings = flat(storable_config(config)) if isinstance(config, Mapping) else {}
        parameters = [mlflow.entities.Param(name, str(value)) for name, value in _renamed(settings, {}).items()]
        self._client.log_batch(self.run_id, params=parameters)

    def handle_result(self, results: list[dict[str, Any]], **info: Any) -> None:
        (result,) = chosen(results, self._ranks)
        self._rounds += 1
        step, now = result.get("_training_iteration", self._rounds), int(time.time() * 1000)
        numbers = {name: value for name, value in measurements(result).items() if isinstance(value, int | float)}
        renamed = _renamed(numbers, self._metric_names)
        metrics = [_mlflow().entities.Metric(name, float(value), now, step) for name, value in renamed.items()]
        self._client.log_batch(self.run_id, metrics=metrics)

    def finish_training(self, error: bool = False, **info: Any) -> None:
        try:
            for path in sorted(self.logdir.iterdir()) if self._save_artifact and self.logdir else ():
                if path.name != "mlruns":  # The store would be copied into itself.
                    self._client.log_artifact(self.run_id, str(path))
        finally:
            self._client.set_terminated(self.run_id, "FAILED" if error else "FINISHED")

    def _experiment(self) -> str:
        identifier, name = self._experiment_id, self._experiment_name
        if identifier is None and name is None:
            identifier, name = os.environ.get("MLFLOW_EXPERIMENT_ID"), os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if identifier is not None:
            try:
                return self._client.get_experiment(str(identifier)).experiment_id
            except _mlflow().MlflowException as error:
                if name is None:
                    raise ConfigError(
                        f"MLflow cannot open the experiment_id {identifier!r}: {error} "
                        "Give experiment_name to have an experiment made."
                    ) from None
        found = self._client.get_experiment_by_name(name := name or _DEFAULT_EXPERIMENT)
        return found.experiment_id if found else self._client.create_experiment(name)


def _mlflow() -> Any:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    return require("mlflow", "mlflow")


def _renamed(values: Mapping[str, Any], names: dict[str, str]) -> dict[str, Any]:
    """Under names that MLflow takes, which are noted in `names`. One that is taken gets a number."""
    for name in sorted(values.keys() - names.keys(), key=lambda name: (_allowed(name) != name, name)):
        allowed = _allowed(name)
        candidates = itertools.chain([allowed], (f"{allowed[:240]}_{number}" for number in itertools.count(2)))
        names[name] = next(each for each in candidates if each not in names.values())
    return {names[name]: value for name, value in values.items()}


def _allowed(name: str) -> str:
    """Column names find their way into these, and MLflow takes few characters."""
    return "/".join(re.sub(r"[^\w\-. ]|^\.*$|^\.", "_", part) for part in name.split("/"))[:250]
