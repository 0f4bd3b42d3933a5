import shutil
from pathlib import Path

import pytest

RELEASES = sorted(Path(__file__).parent.glob("release-*"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def stored(release, tmp_path):
    """A copy, which a test may change."""
    return shutil.copytree(release, tmp_path / "stored")
