"""Kill a worker, a node or the driver at a random moment of the main job, and compare it with an unbroken run."""

import argparse
import sys

from tests.chaos import sandbox

parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
parser.add_argument("--trials", type=int, default=100, help="how many to run")
parser.add_argument("--first", type=int, default=0, help="the first trial's seed, to repeat one")
arguments = parser.parse_args()
if not sandbox.is_available():
    sys.exit(f"Cannot run the trials: {sandbox.UNAVAILABLE}.")
command = [sys.executable, "-m", "tests.chaos.trials", str(arguments.first), str(arguments.trials)]
sys.exit(sandbox.run(command).returncode)
