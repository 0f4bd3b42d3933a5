"""Runs a command where it can reach nothing but its own loopback, and can see no process but its own."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

# The shell stays as process 1 to collect orphans. When it ends, the kernel ends all the others.
_UNSHARE = [
    *("unshare", "--map-root-user", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"),
    *("sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"),
]
# On a busy machine, a node can be slow to start, and workers that give way to everything else look frozen.
_PATIENCE = {
    "RAY_agent_register_timeout_ms": "180000",
    "RAY_worker_niceness": "0",
}
UNAVAILABLE = "this needs unshare and ip, and the right to make network and process namespaces"


def is_available():
    return bool(shutil.which("unshare")) and not subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode


def make_home(folder):
    """Ray asks cloud metadata addresses where it runs, unless it finds this file."""
    Path(folder, "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")


def run(command, **options):
    """The command's `HOME` is an empty folder with a short path, as Ray's sockets need."""
    with tempfile.TemporaryDirectory(prefix="box", ignore_cleanup_errors=True) as home:
        make_home(home)
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "AWS_"))}
        environment.update(HOME=home, RAY_TMPDIR=home, PYTHONPATH=str(Path(__file__).parents[2]))
        environment.update(RAY_USAGE_STATS_ENABLED="0", AWS_EC2_METADATA_DISABLED="true", OMP_NUM_THREADS="1")
        environment.update(_PATIENCE)
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Each of Ray's many processes would compile everything.
        return subprocess.run([*_UNSHARE, *command], env=environment, cwd=home, **options)
