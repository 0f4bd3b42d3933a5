"""Times a job in a fresh process, and watches the memory of all its processes together."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

_SECONDS_BETWEEN_SAMPLES = 0.5


@dataclass(frozen=True)
class Job:
    label: str
    name: str = field(compare=False)
    arguments: dict[str, Any] = field(default_factory=dict, compare=False)
    cores: int | None = field(default=None, compare=False)
    once: bool = field(default=False, compare=False)
    """Whether the job takes minutes, and so is not repeated."""


def measure(job: Job, python: str = sys.executable) -> dict[str, float]:
    def pin() -> None:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: job.cores])

    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        result = Path(folder) / "result.json"
        command = [python, "-m", "benchmarks.job", job.name, str(result), json.dumps(job.arguments)]
        peak = 0.0
        options = {"stdout": log, "stderr": log, "env": environment, "cwd": Path(__file__).parents[1]}
        with psutil.Popen(command, preexec_fn=pin, **options) as process:
            while process.poll() is None:
                if not result.exists() and (children := process.children(recursive=True)):
                    peak = max(peak, sum(map(_megabytes, [process, *children])))
                time.sleep(_SECONDS_BETWEEN_SAMPLES)
        if process.returncode:
            log.seek(0)
            raise subprocess.SubprocessError(f"{job.label} failed:\n{log.read().decode()[-3000:]}")
        figures = json.loads(result.read_text())
    return figures | {"peak_mb": max(peak, figures["driver_mb"])}


def _megabytes(process: psutil.Process) -> float:
    """Proportional set size, so that pages which processes share count once."""
    with contextlib.suppress(psutil.Error):
        return process.memory_full_info().pss / 2**20
    return 0.0
