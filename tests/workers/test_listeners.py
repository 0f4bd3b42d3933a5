"""The embedded default listens on loopback only and contacts nobody."""

import shutil
import subprocess

import pytest

from tests.cluster import run_script

pytestmark = pytest.mark.distributed

# The namespace looks connected, so that Ray, Gloo and Horovod have an outward address to prefer. Its default route
# leads into a cable whose other end is in the namespace too: nothing can leave, and every attempt is counted.
DEAD_END = """
set -e
[ ! -d /proc/sys/net/ipv6 ] || echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6
ip link set lo up
ip link add outward type veth peer name nowhere
ip address add 192.0.2.2/24 dev outward
ip link set outward up
ip link set nowhere up
ip route add default via 192.0.2.1
hostname 192.0.2.2  # As in a container, where the host name stands for the outward address.
exec "$@"
"""
NAMESPACE = ["unshare", "--net", "--uts", "--map-root-user", "sh", "-c", DEAD_END, "sh"]

WATCHED = """
import ipaddress, socket, threading, time
import psutil
import ray  # Before Feedline, as a user might.

from feedline._execution import ray_cluster
from tests.train.problem import prepare, trainer
from tests.train.processes import wait_until

listeners = set()

def watch():
    while True:
        for each in psutil.net_connections():
            if each.status == "LISTEN" or (each.type == socket.SOCK_DGRAM and not each.raddr):
                address = ipaddress.ip_address(each.laddr.ip)
                listeners.add((str(getattr(address, "ipv4_mapped", None) or address), each.laddr.port))
        time.sleep(0.1)

def packets():
    return psutil.net_io_counters(pernic=True)["outward"].packets_sent

threading.Thread(target=watch, daemon=True).start()
data = prepare("cache")
with ray_cluster.connect() as session:
    assert session.embedded
    for strategy in ("horovod", "ddp"):
        slow = trainer(strategy, config={"watch": lambda _: time.sleep(0.02)})
        slow.train(data.train, data.validation, save_path="run")
assert len(listeners) > 10
assert {address for address, _ in listeners} <= {"127.0.0.1", "::1"}, listeners
assert packets() == 0

# Both checks can fail.
with socket.create_server(("", 0)) as everywhere, socket.socket(type=socket.SOCK_DGRAM) as sender:
    wait_until(lambda: everywhere.getsockname() in listeners, "the open port is seen")
    sender.sendto(b"", ("192.0.2.1", 9))
    wait_until(packets, "the attempt is counted")
"""


def test_training_on_an_embedded_cluster_stays_on_loopback(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*NAMESPACE, "true"], capture_output=True).returncode:
        pytest.skip("network namespaces cannot be made here")
    assert run_script(tmp_path, WATCHED, prefix=NAMESPACE).stdout == ""
