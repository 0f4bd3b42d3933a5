"""The trials. `python -m tests.chaos` runs this in namespaces where every process is one that it started."""

import contextlib
import json
import os
import random
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from feedline._support.extras import installed
from tests.chaos import forks
from tests.cluster import local_cluster
from tests.train.processes import wait_until

VICTIMS = ("worker", "node", "driver")
PHASES = ("training", "preprocessing", "checkpointing", "prediction")
STRATEGIES = ("horovod", "ddp") if installed("horovod") else ("ddp",)
ROWS = 6000
NODE = {"node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20, "worker_path": forks.__file__}


@dataclass(frozen=True)
class Trial:
    """Any 24 seeds in a row cover each victim in each phase under each strategy. The rest is drawn from the seed."""

    seed: int
    victim: str
    phase: str
    strategy: str

    @classmethod
    def of(cls, seed):
        return cls(seed, VICTIMS[seed % 3], PHASES[seed % 4], STRATEGIES[(seed // 3 + seed // 12) % len(STRATEGIES)])

    def __str__(self):
        return f"{self.seed:3} {self.victim:6} in {self.phase:13} under {self.strategy:7}"


class Driver:
    def __init__(self, address, log):
        self.log = log
        command = [sys.executable, forks.__file__, "-m", "tests.chaos.job", address]
        with log.open("wb") as stderr:
            self.process = subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr)

    def send(self, message):
        self.process.stdin.write(json.dumps(message).encode() + b"\n")

    def receive(self):
        line = self.process.stdout.readline()
        assert line, f"the driver failed or hung:\n{self.log.read_text()[-6000:]}"
        return json.loads(line)

    def kill(self):
        self.process.kill()
        self.process.communicate()


class Arena:
    """A head with no CPU, two nodes with one each, and a driver that lives until a trial kills it."""

    def __init__(self, cluster, home):
        self.cluster, self.home = cluster, home
        self.source = write_source(home / "source.csv")
        self.driver = Driver(cluster.address, home / "driver.log")
        self.unbroken = {}

    def run(self, trial):
        if trial.strategy not in self.unbroken:
            self.driver.send(self._order(trial.strategy, "unbroken", "parquet", "predictions.parquet"))
            self.unbroken[trial.strategy] = self.driver.receive()
        unbroken, draw = self.unbroken[trial.strategy], random.Random(trial.seed)
        formats = draw.choice(["parquet", "tfrecord"]), draw.choice(["predictions", "predictions.parquet"])
        order = self._order(trial.strategy, f"trial-{trial.seed}", *formats)
        moment = draw.random()
        self.driver.send(order | {"alarm": [trial.phase, int(moment * unbroken["ticks"][trial.phase])]})
        assert self.driver.receive() == "now", "the moment to strike never came"
        time.sleep(draw.uniform(0, 0.05))
        if trial.victim == "driver":
            self.replace_driver()
            self.driver.send(order)
        else:
            self._strike(trial.victim, draw)
        reply = self.driver.receive()
        assert reply["result"] == unbroken["result"], f"{reply['result']} is not {unbroken['result']}"
        return f"at {moment:4.0%}: {reply['restarts']} restart(s), resumed from step {reply['resumed_from_step']}"

    def replace_driver(self):
        self.driver.kill()
        self.driver = Driver(self.cluster.address, self.driver.log)

    def _strike(self, victim, draw):
        """A node has one CPU, so one of its workers is at work. Its idle ones die too."""
        nodes = sorted(self.cluster.worker_nodes, key=lambda node: _raylet(node).pid)
        wait_until(lambda: any(map(_workers, nodes)), "there is a worker")
        node = draw.choice([node for node in nodes if _workers(node)] or nodes)
        _kill(_workers(node) if victim == "worker" else [_raylet(node), *_raylet(node).children(recursive=True)])
        self.driver.send("struck")
        if victim == "node":
            self.cluster.remove_node(node, allow_graceful=False)
            add_node(self.cluster, 1)

    def _order(self, strategy, name, cache_format, output):
        shutil.rmtree(self.home / name, ignore_errors=True)
        places = {"source": str(self.source), "folder": str(self.home / name), "output": output}
        return places | {"strategy": strategy, "cache_format": cache_format, "alarm": [None, None]}


def add_node(cluster, cpus, tries=3):
    """Ray gives a node 30 seconds to start, which a busy machine can miss."""
    lean = {"include_dashboard": False, "include_log_monitor": False, "no_monitor": True, "wait": False}
    try:
        cluster.add_node(num_cpus=cpus, **NODE, **lean)
    except Exception:
        if tries == 1:
            raise
        add_node(cluster, cpus, tries - 1)


def write_source(path):
    rng = np.random.default_rng(0)
    x, gappy, colour = rng.normal(size=ROWS), rng.normal(size=ROWS), rng.integers(5, size=ROWS)
    columns = {"id": range(ROWS), "x": x, "gappy": np.where(gappy > 1, np.nan, gappy), "colour": colour}
    pd.DataFrame(columns | {"y": x + colour + rng.normal(size=ROWS) > 2}).to_csv(path, index=False)
    return path


def _raylet(node):
    return psutil.Process(node.all_processes["raylet"][0].process.pid)


def _workers(node):
    found = []
    for process in _raylet(node).children():
        with contextlib.suppress(psutil.Error):
            found += [process] if forks.__file__ in process.cmdline() else []
    return found


def _kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def main(first, count):
    assert os.getppid() == 1, "run this through `python -m tests.chaos`"
    # By default Ray takes 15 seconds to give up on a node that refuses connections.
    os.environ.update(RAY_health_check_initial_delay_ms="0", RAY_health_check_period_ms="400")
    failed = []
    forks.start_server()
    with local_cluster([]) as cluster:
        for cpus in (0, 1, 1):
            add_node(cluster, cpus)
        arena = Arena(cluster, Path.home())
        for trial in map(Trial.of, range(first, first + count)):
            began = time.monotonic()
            try:
                outcome = f"same {arena.run(trial)}"
            except AssertionError as error:
                outcome = f"FAILED: {error}"
                failed.append(trial.seed)
                arena.replace_driver()
            print(f"{trial} {time.monotonic() - began:4.0f} s  {outcome}", flush=True)
        arena.driver.kill()
    print(f"{count - len(failed)} of {count} trials ended with the unbroken run's digest, weights and predictions.")
    return f"Failed: {failed}. Repeat one with --first SEED --trials 1." if failed else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
