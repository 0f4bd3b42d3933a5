import sys

import pytest

from tests.chaos import sandbox
from tests.chaos.trials import PHASES, STRATEGIES, VICTIMS, Trial


def test_the_seeds_cover_every_victim_phase_and_strategy():
    kinds = {(trial.victim, trial.phase, trial.strategy) for trial in map(Trial.of, range(24))}
    assert len(kinds) == len(VICTIMS) * len(PHASES) * len(STRATEGIES)


@pytest.mark.distributed
@pytest.mark.timeout(1200)
@pytest.mark.alone
def test_a_killed_worker_node_or_driver_changes_nothing():
    if not sandbox.is_available():
        pytest.skip(sandbox.UNAVAILABLE)
    done = sandbox.run([sys.executable, "-m", "tests.chaos.trials", "0", "3"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "3 of 3 trials" in done.stdout
