import gc
import random

import dask

from feedline._execution._schedulers import Threads


def test_no_handle_of_plain_data_is_lost_while_memory_is_reused():
    """Such a handle makes its graph anew at each request, so a graph's address says nothing once it is freed."""
    handles = [dask.delayed(number, name=f"data-{number}") for number in range(2000)]
    others = [handle.dask for handle in handles]
    random.Random(0).shuffle(others)

    def free_another_graph(*_):
        del others[-1:]

    thresholds = gc.get_threshold()
    gc.callbacks.append(free_another_graph)
    gc.set_threshold(7, 10**6, 10**6)
    try:
        results = Threads(lambda: 1).gather(handles, None)
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(free_another_graph)
    assert results == list(range(2000))
