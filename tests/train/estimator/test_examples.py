from pathlib import Path

import pytest

from tests.cluster import run_script

EXAMPLES = Path(__file__).parents[3] / "examples"

pytestmark = pytest.mark.distributed


def test_the_estimator_example_learns_and_leaves_no_cluster(tmp_path):
    source = (EXAMPLES / "estimator.py").read_text() + "\nimport ray\nassert not ray.is_initialized()"
    lines = run_script(tmp_path, source).stdout.splitlines()
    assert float(next(line for line in lines if line.startswith("test accuracy")).split()[-1]) > 0.9


def test_the_streaming_example_learns(tmp_path):
    lines = run_script(tmp_path, (EXAMPLES / "streaming.py").read_text()).stdout.splitlines()
    assert float(next(line for line in lines if line.startswith("f(0.5)")).split()[-1]) == pytest.approx(2, abs=0.05)
