"""The command `doctor`. It looks at a cluster only if a flag names one."""

import importlib.metadata
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal

from typer import Exit

from feedline._support.extras import how_to_install, installed, require
from feedline._version import __version__
from feedline.cli._console import print_json, print_table, working
from feedline.cli._flags import Json, Running
from feedline.errors import FeedlineError, MissingExtraError

if TYPE_CHECKING:
    from feedline.backends import Backend

PROBLEM_FOUND = 1

EXTRAS = {
    "torch": ("torch",),
    "gbm": ("xgboost",),
    "best": ("loky", "torch", "xgboost"),
    "ray": ("ray", "psutil", "dask"),
    "dask": ("dask", "distributed"),
    "modin": ("modin", "ray"),
    "tensorflow": ("tensorflow",),
    "spark": ("pyspark",),
    "s3": ("s3fs",),
    "http": ("aiohttp",),
    "delta": ("deltalake",),
    "iceberg": ("pyiceberg",),
    "postgresql": ("adbc_driver_postgresql",),
    "excel": ("python_calamine", "openpyxl"),
    "html": ("lxml",),
    "sas": ("pyreadstat",),
    "spss": ("pyreadstat",),
    "image": ("PIL",),
    "audio": ("soundfile",),
    "tokenizers": ("tokenizers",),
    "embeddings": ("tokenizers", "huggingface_hub", "onnx", "onnxruntime"),
    "tensorboard": ("tensorboardX",),
    "mlflow": ("mlflow",),
    "sklearn": ("sklearn",),
    "runtime": ("onnxruntime", "xgboost"),
    "serve": ("fastapi", "uvicorn"),
}
"""The modules that each extra brings. The first one's version is shown."""

_DISTRIBUTIONS = {
    "PIL": ("pillow",),
    "sklearn": ("scikit-learn",),
    "tensorflow": ("tensorflow", "tensorflow-cpu"),
    "mlflow": ("mlflow", "mlflow-skinny"),
}
_MUST_MATCH = (
    "feedline",
    "numpy",
    "pandas",
    "pyarrow",
    "fsspec",
    "pydantic",
    "xxhash",
    "torch",
    "horovod",
    "dask",
    "modin",
)
_PATIENCE_SECONDS = 120
_TRY_HOROVOD = (
    "import horovod.torch as hvd; assert hvd.gloo_built(), 'it was built without gloo'; "
    "print('gloo and NCCL' if hvd.nccl_built() else 'gloo')"
)

Versions = dict[str, str | None]


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "absent", "skipped", "problem"]
    """Something optional that is not there is `absent`, which is no problem."""
    detail: str
    fix: str | None = None


def doctor(as_json: Json = False, *, running: Running) -> None:
    """Check the extras, Horovod, the cache, and any cluster that the flags name. The exit status is 1 on a problem."""
    with working():
        checks = [
            Check("feedline", "ok", f"{__version__} on Python {platform.python_version()} ({sys.executable})"),
            *(_extra(name, modules) for name, modules in EXTRAS.items()),
            _horovod(),
            *_where_it_runs(running),
        ]
    healthy = all(check.status != "problem" for check in checks)
    if as_json:
        print_json({"ok": healthy, "checks": [asdict(check) for check in checks]})
    else:
        rows = [(each.name, each.status, each.detail + (f"\nFix: {each.fix}" if each.fix else "")) for each in checks]
        print_table(("check", "status", "detail"), rows)
    if not healthy:
        raise Exit(PROBLEM_FOUND)


def _version(module: str) -> str:
    for name in _DISTRIBUTIONS.get(module, (module,)):
        for found in importlib.metadata.distributions(name=name):
            return f"{name} {found.version}"
    return module


def _extra(name: str, modules: tuple[str, ...]) -> Check:
    if lacking := [module for module in modules if not installed(module)]:
        return Check(f"extra {name}", "absent", f"not installed: {', '.join(lacking)}", how_to_install(name))
    return Check(f"extra {name}", "ok", _version(modules[0]))


def _horovod() -> Check:
    if not installed("horovod"):
        fix = how_to_install("horovod")
        return Check("horovod", "absent", "not built, so Ray workers train under DDP", fix)
    fix = "run feedline install-horovod, which builds it for the installed torch"
    try:
        # In a process of its own: a build for another torch may crash the one that loads it.
        tried = subprocess.run(
            [sys.executable, "-c", _TRY_HOROVOD], capture_output=True, text=True, timeout=_PATIENCE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return Check("horovod", "problem", f"it did not load in {_PATIENCE_SECONDS} seconds", fix)
    if tried.returncode:
        cause = tried.stderr.strip().rpartition("\n")[2] or f"exit status {tried.returncode}"
        return Check("horovod", "problem", f"it does not load with {_version('torch')}: {cause}", fix)
    return Check("horovod", "ok", f"{_version('horovod')}, built with {tried.stdout.strip()} for {_version('torch')}")


def _where_it_runs(running: Running) -> Iterator[Check]:
    from feedline._execution import local_cpus
    from feedline.backends import DaskBackend, RayBackend

    try:
        backend = running.make_backend()
    except MissingExtraError as error:
        yield Check("cache", "problem", "it cannot be opened", str(error))
        return
    yield (cache := _cache(backend))
    if not (isinstance(backend, RayBackend) or running.address):
        address = os.environ.get("RAY_ADDRESS")
        yield Check("resources", "ok", f"{local_cpus()} CPUs on this machine")
        yield Check("cluster", "skipped", "none was named", f"to check one, give --address {address or 'HOST:PORT'}")
        return
    try:
        with backend:
            resources = backend.get_available_resources()
            size = f"nodes: {backend.num_nodes}, CPUs: {resources.cpus:g}, GPUs: {resources.gpus:g}"
            fix = None if resources.cpus else "add a worker that has CPUs"
            yield Check("cluster", "problem" if fix else "ok", size, fix)
            ask = _version_reader()
            theirs = backend.client.run(ask) if isinstance(backend, DaskBackend) else _on_ray_nodes(ask)
            yield from compare_versions(ask(), theirs)
            if cache.status == "ok" and all(each and each["feedline"] for each in theirs.values()):
                yield _shared_cache(backend)
    except FeedlineError as error:
        yield Check("cluster", "problem", "it cannot be used", str(error))


def _cache(backend: "Backend") -> Check:
    try:
        with backend.cache.scratch() as folder:
            (folder / "probe").write_bytes(b"probe")
            (folder / "probe").read_bytes()
    except (FeedlineError, OSError) as error:
        fix = "give a --cache-dir that you can write to, or the --storage-option that it needs"
        return Check("cache", "problem", str(error), fix)
    return Check("cache", "ok", f"{backend.cache.cache_dir} can be written and read")


def _shared_cache(backend: "Backend") -> Check:
    try:
        backend.check_cache_shared()
    except FeedlineError as error:
        return Check("workers' cache", "problem", "some workers cannot reach it", str(error))
    return Check("workers' cache", "ok", f"every worker sees {backend.cache.cache_dir}")


def _version_reader() -> Callable[[], Versions]:
    names = _MUST_MATCH

    # Nested, so that it travels as code, and runs on a worker that lacks Feedline.
    def versions() -> Versions:
        import platform
        from importlib.metadata import distributions

        found = {name: next((each.version for each in distributions(name=name)), None) for name in names}
        return {"python": platform.python_version(), **found}

    return versions


def _on_ray_nodes(ask: Callable[[], Versions]) -> dict[str, Versions | None]:
    """None for a node that does not answer."""
    from feedline._execution import ray_cluster

    ray = require("ray", "ray")
    asked = {
        f"{node['NodeManagerAddress']} ({node['NodeID'][:8]})": ray_cluster.submit_on(node, ask)
        for node in ray_cluster.live_nodes()
    }
    ray.wait(list(asked.values()), num_returns=len(asked), timeout=_PATIENCE_SECONDS)
    answers: dict[str, Any] = {}
    for node, answer in asked.items():
        try:
            answers[node] = ray.get(answer, timeout=0)
        except ray.exceptions.RayError:
            answers[node] = None
    return answers


def compare_versions(ours: Versions, theirs: Mapping[str, Versions | None]) -> list[Check]:
    """A problem for each package of the driver's that some worker lacks, or has in another version."""
    answered = {worker: versions for worker, versions in theirs.items() if versions}
    checks = [
        Check("worker versions", "problem", f"{worker} did not answer", "check that it is up and has this Python")
        for worker in theirs
        if worker not in answered
    ]
    for name, version in ours.items():
        if version and (others := [worker for worker, versions in answered.items() if versions[name] != version]):
            detail = (
                f"{name} is {version} here, but differs on {len(others)} of {len(theirs)} workers: "
                f"{others[0]} has {answered[others[0]][name] or 'none'}"
            )
            fix = f"install {name} {version} on every worker, and start them again"
            checks.append(Check("worker versions", "problem", detail, fix))
    return checks or [Check("worker versions", "ok", "the same as the driver's on every worker")]
