"""Build Horovod against the installed torch. It has no wheels, and its source predates today's compilers' needs."""

import importlib
import importlib.metadata
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from feedline._support.extras import installed, missing_extra
from feedline._support.progress import stage
from feedline.errors import FeedlineError

HOROVOD = "horovod==0.28.1"

_BUILD_MODULES = ("torch", "cffi", "cloudpickle", "packaging", "psutil", "setuptools", "wheel")
_BUILD_FLAGS = {
    "HOROVOD_WITH_PYTORCH": "1",
    "HOROVOD_WITH_GLOO": "1",
    "HOROVOD_WITHOUT_MPI": "1",
    "HOROVOD_WITHOUT_TENSORFLOW": "1",
    "HOROVOD_WITHOUT_MXNET": "1",
    # CMake 4 refuses the minimum versions that Horovod's bundled libraries declare.
    "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
}


def install_horovod(wheel_dir: Path | None = None) -> Path:
    """Install Horovod into the running interpreter, and return its wheel.

    The first call builds the wheel, which takes minutes. It is kept under `wheel_dir` (by default in the user's cache
    folder) by Python and torch version, so later calls only install it.
    """
    for module in _BUILD_MODULES:
        if not installed(module):
            raise missing_extra(module, "horovod")
    if not installed("pip"):
        raise FeedlineError(f"Installing Horovod needs pip. Add it with: {sys.executable} -m ensurepip")
    folder = (wheel_dir or _default_wheel_dir()) / _build_tag()
    wheel = next(folder.glob("horovod-*.whl"), None) or _build(folder)
    with stage("Installing Horovod"):
        _pip("install", "--force-reinstall", "--no-deps", "--no-index", str(wheel))
    importlib.invalidate_caches()
    return wheel


def _default_wheel_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "feedline-wheels"


def _build_tag() -> str:
    return f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}-torch-{importlib.metadata.version('torch')}"


def _build(folder: Path) -> Path:
    _find_tool("cmake", package="cmake")
    compiler, *flags = shlex.split(os.environ.get("CXX") or "c++")
    command = shlex.join([_find_tool(compiler, package="g++"), *flags])
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch, stage("Building Horovod (a few minutes)"):
        # Horovod asks for C++17 at most and torch's headers need C++20. The last -std on a command line wins.
        wrapper = Path(scratch, "c++")
        wrapper.write_text(f'#!/bin/sh\nexec {command} "$@" -std=c++20 -g0\n')
        wrapper.chmod(0o755)
        jobs = f"-j{min(os.cpu_count() or 1, 8)}"
        environment = {"MAKEFLAGS": jobs, **_BUILD_FLAGS, **os.environ, "CXX": str(wrapper)}
        # pip's own cache would hand back a wheel that was built against another torch.
        options = ["--no-build-isolation", "--no-deps", "--no-cache-dir", "--wheel-dir", scratch]
        _pip("wheel", *options, HOROVOD, environment=environment)
        built = next(Path(scratch).glob("horovod-*.whl"))
        return built.replace(folder / built.name)


def _find_tool(name: str, *, package: str) -> str:
    if path := shutil.which(name):
        return path
    raise FeedlineError(
        f"Building Horovod needs {name}, which is not on the PATH. Install it (on Debian or Ubuntu: "
        f"apt-get install {package}), or train with the strategy 'ddp', which needs no build."
    )


def _pip(*arguments: str, environment: dict[str, str] | None = None) -> None:
    command = [sys.executable, "-m", "pip", *arguments]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        ending = "\n".join(done.stdout.splitlines()[-30:])
        raise FeedlineError(f"`pip {arguments[0]}` failed for Horovod. Its output ended with:\n{ending}")
