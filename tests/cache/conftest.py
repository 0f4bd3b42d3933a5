import pytest

from tests.cache.tables import frame


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    frame().to_csv(tmp_path / "source" / "table.csv", index=False)
    return tmp_path / "source" / "table.csv"


@pytest.fixture
def cache_dir(tmp_path):
    return tmp_path / "cache"
