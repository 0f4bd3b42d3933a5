from tests.train.conftest import data, strategy  # noqa: F401
