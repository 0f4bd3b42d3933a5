"""All that knows XGBoost's ways: its matrices, its model format, and how its workers find each other."""

import contextlib
import ipaddress
import socket
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pydantic_core

from feedline._support.extras import require
from feedline.models._worker import Worker
from feedline.models.gbm._bins import MOST_BINS, Binning


def library() -> Any:
    return require("xgboost", "gbm")


def matrix_of(parts: Sequence[np.ndarray], binning: Binning, threads: int, on_part: Callable[[], None]) -> Any:
    """XGBoost's own quantile sketch would depend on the sharding, so it is shown just one row for each bin."""
    xgboost, types = library(), binning.types
    settings = {"max_bin": MOST_BINS, "enable_categorical": True, "nthread": threads}
    every_bin = np.minimum(np.arange(MOST_BINS)[:, None], np.array(binning.sizes) - 1).astype(np.uint8)
    reference = xgboost.QuantileDMatrix(every_bin, feature_types=types, **settings)

    class Parts(xgboost.DataIter):  # type: ignore[name-defined]
        def __init__(self, whole: Sequence[np.ndarray]) -> None:
            super().__init__()
            # Not from the closure: a class is a reference cycle, which would keep the bins all through the training.
            self.whole, self.remaining = whole, iter(whole)

        def reset(self) -> None:
            self.remaining = iter(self.whole)

        def next(self, input_data: Callable[..., None]) -> bool:
            if (part := next(self.remaining, None)) is not None:
                input_data(data=part, feature_types=types)
                on_part()
            return part is not None

    return xgboost.QuantileDMatrix(Parts(parts), ref=reference, **settings)


def open_trees(saved: bytes, threads: int = 1) -> Any:
    booster = library().Booster({"nthread": threads})
    booster.load_model(bytearray(saved))
    booster.set_param({"nthread": threads})
    return booster


def join_trees(groups: Sequence[bytes]) -> bytes:
    """One booster that gives the sum of these. XGBoost can slice a model but not join two, so this edits its JSON."""
    texts = (each if each.startswith(b'{"') else open_trees(each).save_raw("json") for each in groups)
    documents = map(pydantic_core.from_json, texts)
    joined = next(documents)
    forest = joined["learner"]["gradient_booster"]["model"]
    for document in documents:
        more, before = document["learner"]["gradient_booster"]["model"], len(forest["trees"])
        forest["trees"] += [tree | {"id": before + tree["id"]} for tree in more["trees"]]
        forest["tree_info"] += more["tree_info"]
        forest["iteration_indptr"] += [before + end for end in more["iteration_indptr"][1:]]
    forest["gbtree_model_param"]["num_trees"] = str(len(forest["trees"]))
    return bytes(open_trees(pydantic_core.to_json(joined)).save_raw())


@contextlib.contextmanager
def connected(worker: Worker) -> Iterator[None]:
    """Within this, the workers' boosters add up their histograms. Rank 0 is the tracker's host."""
    if worker.world_size == 1:
        yield
        return
    xgboost, tracker = library(), None
    if not worker.rank:
        tracker = xgboost.RabitTracker(worker.world_size, worker.address, sortby="task")
        tracker.start()
    arguments: dict[str, Any] = worker.gather(tracker.worker_args() if tracker else {})[0]
    with xgboost.config_context(verbosity=0), contextlib.ExitStack() as stand_ins:
        before = _open_listeners()
        xgboost.collective.init(**arguments, dmlc_task_id=f"{worker.rank:08d}")
        if ipaddress.ip_address(worker.address).is_loopback:
            for descriptor, port in _open_listeners() - before:
                _move_to_loopback(descriptor, port, stand_ins)
        # Not after an error, when it would wait for the others: the driver ends them all.
        yield
        xgboost.collective.finalize()
        if tracker:
            tracker.wait_for()


def _open_listeners() -> set[tuple[int, int]]:
    own = require("psutil", "ray").Process().net_connections("tcp4")
    return {(each.fd, each.laddr.port) for each in own if each.status == "LISTEN" and each.laddr.ip == "0.0.0.0"}


def _move_to_loopback(descriptor: int, port: int, stand_ins: contextlib.ExitStack) -> None:
    """Each worker listens on every interface for word of another's failure, and there is no setting for that.

    Here the driver deals with failures. A stand-in takes the port, since `finalize` connects to it.
    """
    with contextlib.suppress(OSError), socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as listener:
        listener.shutdown(socket.SHUT_RDWR)  # Only Linux allows this of a listener.
        stand_ins.enter_context(socket.create_server(("127.0.0.1", port)))
