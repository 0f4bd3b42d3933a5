"""Other processes that use a cache, and can be held still at a chosen moment."""

import contextlib
import multiprocessing
import sys

from feedline import LocalBackend
from tests.cache.tables import prepare

# Forking from a server that has made the imports is far quicker than starting Python for each job.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__])

MOMENTS = {"spilling": "/scratch/", "encoding": "/.validation-", "committing": "/.manifest.json"}
"""What is in the path of the file that a job is about to finish."""


class Job:
    def __init__(self, process, pipe):
        self.process, self._pipe = process, pipe

    def receive(self):
        assert self._pipe.poll(120), "the job hangs"
        return self._pipe.recv()

    def finish(self):
        self._pipe.send("go on")
        return self.receive()

    def kill(self):
        self.process.kill()
        self.process.join()


@contextlib.contextmanager
def started(function, *arguments):
    ours, theirs = _CONTEXT.Pipe()
    process = _CONTEXT.Process(target=function, args=(theirs, *arguments))
    process.start()
    theirs.close()
    job = Job(process, ours)
    try:
        yield job
    finally:
        job.kill()


@contextlib.contextmanager
def paused(moment, source, cache_dir, appended=None):
    """A job that has got as far as one of `MOMENTS`, or "reading". It finishes with its digest and training rows."""
    with started(_prepare_and_read, moment, source, cache_dir, appended) as job:
        assert job.receive() == "paused"
        yield job


def _prepare_and_read(pipe, moment, source, cache_dir, appended):
    waits = [moment]

    def pause():
        with contextlib.suppress(IndexError):
            waits.pop()
            pipe.send("paused")
            pipe.recv()

    def audit(event, arguments):
        if event == "os.rename" and MOMENTS.get(moment, "\0") in arguments[0] and ".lease" not in arguments[0]:
            pause()

    sys.addaudithook(audit)
    data = prepare(source, cache_dir)
    if appended is not None:
        data = LocalBackend(cache_dir=cache_dir).append(data, appended)
    pause()
    pipe.send((data.digest, data.train.to_arrow().num_rows))
