"""Runs one job in this process: `python -m benchmarks.job MODULE:FUNCTION RESULT_FILE [JSON_ARGUMENTS]`.

A job is a generator that takes a scratch folder. It sets up and yields; does the timed work and yields again; and
then checks its result. Its second `yield` may give figures of its own.
"""

import importlib
import json
import resource
import sys
import tempfile
import time
from pathlib import Path


def main(name: str, result_file: str, arguments: str = "{}") -> None:
    module, function = name.split(":")
    launched = time.perf_counter()
    with tempfile.TemporaryDirectory(prefix="feedline-bench-") as folder:
        job = getattr(importlib.import_module(f"benchmarks.{module}"), function)(Path(folder), **json.loads(arguments))
        next(job)
        began, cpu = time.perf_counter(), time.process_time()
        own = next(job) or {}
        figures = {
            "seconds": time.perf_counter() - began,
            "cpu_seconds": time.process_time() - cpu,
            "start_up": began - launched,
            "driver_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        }
        Path(result_file).write_text(json.dumps(figures | own))
        next(job, None)


if __name__ == "__main__":
    main(*sys.argv[1:])
