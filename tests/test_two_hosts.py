"""The main job under Horovod on two hosts that share nothing but a network cable and S3.

The test runs this file as a script, in namespaces with no way out. There it is the first host, and makes the second.
"""

import json
import logging
import os
import secrets
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import feedline
from feedline._storage import Location
from feedline._support.extras import installed
from feedline.errors import StorageError
from tests.cache.tables import CONFIG, frame
from tests.chaos import sandbox
from tests.train.processes import wait_until

HEAD, SECOND = "10.77.0.1", "10.77.0.2"
S3 = {"key": "test-key", "secret": "test-secret-value", "endpoint_url": f"http://{HEAD}:9000"}
# Whatever it is told, `ray start` also asks which route leads to a public name server. It gets the answer at once.
_RAY = """
import sys, ray.scripts.scripts, ray._private.services
ray._private.services.node_ip_address_from_perspective = lambda *_: sys.argv[-1]
ray.scripts.scripts.main()
"""
RAY_START = [sys.executable, "-c", _RAY, "start", "--num-cpus=1", "--object-store-memory=100000000"]


@pytest.mark.distributed
@pytest.mark.timeout(900)
def test_the_main_job_runs_across_two_hosts(tmp_path):
    if not sandbox.is_available():
        pytest.skip(sandbox.UNAVAILABLE)
    assert installed("horovod"), "run `feedline install-horovod`"
    command = [sys.executable, "-m", "tests.test_two_hosts", tmp_path / "result.json"]
    done = sandbox.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    result = json.loads((tmp_path / "result.json").read_text())

    assert f"(such as {SECOND}) cannot see" in result["refusal"]
    assert "Use shared storage" in result["refusal"]
    assert (result["strategy"], result["trained_on"]) == ("horovod", ["head", "second"])
    assert result["digests"][0] == result["digests"][1]
    assert result["weight_error"] < 1e-5
    assert result["ids"] == list(range(1000))
    assert result["probability_error"] < 1e-5
    assert S3["secret"] not in done.stdout
    assert result["logs_with_the_secret"] == []


def shell(command, host=()):
    subprocess.run([*host, "sh", "-ec", command], check=True)


def make_second_host(home):
    """Returns the prefix that runs a command there. It has its own name, network, home and shared memory."""
    # As on Debian, a host's own name leads to a loopback address, at which the other cannot reach it.
    (home / "hosts").write_text("127.0.0.1 localhost\n127.0.1.1 head second\n")
    (home / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    shell(f"for file in hosts resolv.conf; do mount --bind {home}/$file /etc/$file; done")
    keeper = subprocess.Popen(["unshare", "--net", "--mount", "--uts", "sleep", "infinity"])
    wait_until(lambda: Path(f"/proc/{keeper.pid}/comm").read_text() == "sleep\n", "the second host exists")
    host = ["nsenter", f"--target={keeper.pid}", "--net", "--mount", "--uts"]
    shell(f"ip link add eth0 type veth peer name eth0 netns {keeper.pid}")
    shell(f"mount -t tmpfs none {home}; mount -t tmpfs none /dev/shm; ip link set lo up", host)
    sandbox.make_home(f"/proc/{keeper.pid}/root{home}")
    subprocess.run([*host, sys.executable, "-c", "import socket; socket.sethostname('second')"], check=True)
    socket.sethostname("head")
    for address, where in ((HEAD, ()), (SECOND, host)):
        shell(f"ip address add {address}/24 dev eth0; ip link set eth0 up", where)
    return host


def start_cluster(home):
    from moto.server import ThreadedMotoServer

    second = make_second_host(home)
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex())
    subprocess.run([*RAY_START, "--head", "--include-dashboard=false", "--node-ip-address", HEAD], check=True)
    subprocess.run([*second, *RAY_START, f"--address={HEAD}:6379", "--node-ip-address", SECOND], check=True)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    ThreadedMotoServer(ip_address=HEAD, port=9000, verbose=False).start()
    Location.of("s3://bucket", S3).fs.call_s3("create_bucket", Bucket="bucket")


def run_job(backend, name):
    import torch

    def sgd(model, config):
        (Location.of(f"s3://bucket/{name}/hosts", S3) / socket.gethostname()).write_bytes(b"here")
        return torch.optim.SGD(model.parameters(), lr=0.05)

    data = backend.preprocess("s3://bucket/table.csv", CONFIG)
    trainer = backend.create_trainer(optimizer_creator=sgd, batch_size=101, max_steps=20, max_retries=0)
    trainer.train(data.train, save_path=f"s3://bucket/{name}/run")
    predictor = backend.create_predictor(trainer.get_model(), data.preprocessor)
    predictor.batch_predict("s3://bucket/table.csv", keep=["id"], output=f"s3://bucket/{name}/predictions")
    weights = torch.nn.utils.parameters_to_vector(trainer.get_model().parameters()).detach()
    return data.digest, weights, feedline.read(f"s3://bucket/{name}/predictions", storage_options=S3).to_pandas()


def main(result_file):
    home = Path.home()
    start_cluster(home)
    bucket = Location.of("s3://bucket", S3)
    (bucket / "table.csv").write_bytes(frame(1000).assign(id=range(1000)).to_csv(index=False).encode())
    options = {"address": f"{HEAD}:6379", "storage_options": S3, "horovod_kwargs": {"num_workers": 2}}
    with feedline.RayBackend(cache_dir="s3://bucket/cache", **options) as backend:
        with pytest.raises(StorageError) as refusal:
            feedline.RayBackend(cache_dir=home / "cache", **options).preprocess("s3://bucket/table.csv", CONFIG)
        digest, weights, predictions = run_job(backend, "cluster")
    alone = run_job(feedline.LocalBackend(cache_dir=home / "cache", storage_options=S3), "alone")
    logs = [path for path in home.glob("ray/session_latest/logs/**/*") if path.is_file()]
    assert logs
    result = {
        "refusal": str(refusal.value),
        "strategy": (bucket / "cluster/run/run.json").read_json()["strategy"],
        "trained_on": sorted((bucket / "cluster/hosts").listing()),
        "digests": [digest, alone[0]],
        "weight_error": float((weights - alone[1]).abs().max()),
        "ids": predictions["id"].astype(int).tolist(),
        "probability_error": float((predictions["y_probability"] - alone[2]["y_probability"]).abs().max()),
        "logs_with_the_secret": [path.name for path in logs if S3["secret"].encode() in path.read_bytes()],
    }
    Path(result_file).write_text(json.dumps(result))


if __name__ == "__main__":
    assert os.getppid() == 1, "this changes the network and the host name: run it through pytest"
    main(sys.argv[1])
