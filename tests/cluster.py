"""The Ray cluster that distributed tests share."""

import pytest

from feedline import _ray


@pytest.fixture(scope="session")
def ray_session():
    """An embedded cluster, which stays up so that each later `connect` is free."""
    with _ray.connect("local") as session:
        yield session
