"""The driver's own processor time for each task, which bounds how fast a large cluster can be fed."""

import operator
import time

from benchmarks.clicks import started


def feedline(folder, backend, tasks=200_000):
    running = started(backend, cache_dir=folder)
    yield
    began = time.process_time()
    results = running.df_engine.map(operator.neg, range(tasks))
    yield {"milliseconds": (time.process_time() - began) / tasks * 1e3}
    assert results == [-number for number in range(tasks)]
    running.shutdown()
