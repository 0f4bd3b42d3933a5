import importlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from feedline._support.extras import loaded

begun = threading.Event()


def test_a_library_that_another_thread_is_importing_is_given_whole(tmp_path, monkeypatch):
    source = f"import time, {__name__} as test\ntest.begun.set()\ntime.sleep(0.1)\nTensor = int"
    (tmp_path / "slow_library.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert loaded("slow_library") is None
    with ThreadPoolExecutor(1) as pool:
        pool.submit(importlib.import_module, "slow_library")
        assert begun.wait(30)
        assert loaded("slow_library").Tensor is int
    del sys.modules["slow_library"]
