import pickle
from dataclasses import dataclass

import pytest

from feedline.sources import SourceOptions, open_files


@dataclass(frozen=True)
class Remote:
    """Sends each task and its result through pickle, as a cluster does."""

    parallelism: int = 1

    def map(self, fn, items, **progress):
        def trip(value):
            return pickle.loads(pickle.dumps(value))

        return [trip(trip(fn)(trip(item))) for item in items]


def read(url, parallelism=3, **options):
    return open_files(url, SourceOptions(**options)).read(Remote(parallelism)).to_pydict()


def places(chunks):
    return [chunk.locate(row) for chunk in chunks for row in range(len(chunk.table))]


def sizes(chunks):
    return [(len(chunk.table), chunk.malformed) for chunk in chunks]


def flat(parts):
    return [item for part in parts for item in part]


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
