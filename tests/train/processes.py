"""Watching the processes that a test started."""

import time

import psutil


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until_gone(pids, seconds=60):
    assert pids
    wait_until(lambda: not any(map(is_running, pids)), f"the processes {pids} are gone", seconds)


def first_time(marker):
    """True for just one caller, over all processes."""
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
