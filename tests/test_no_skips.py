import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import pytest

def test_wants_a_package(): pytest.importorskip("absent")

@pytest.mark.skipif(True, reason="marked")
def test_is_marked(): pass

@pytest.mark.gpu
def test_wants_a_gpu(): pytest.skip("no GPU")
"""


@pytest.mark.parametrize(("ci", "outcome"), [("", "4 skipped"), ("true", "1 failed, 1 skipped, 2 errors")])
@pytest.mark.distributed
def test_only_a_gpu_test_may_skip_in_ci(tmp_path, ci, outcome):
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('absent')")
    environment = {"CI": ci, "PYTHONPATH": str(Path(__file__).parents[1]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    flags = ["-p", "tests.no_skips", "-o", "markers=gpu", "--continue-on-collection-errors"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *flags], cwd=tmp_path, env=os.environ | environment, capture_output=True
    )
    assert f" {outcome} in " in done.stdout.decode()
    assert done.returncode == bool(ci)
