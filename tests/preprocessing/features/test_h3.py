import pytest

from feedline.errors import ConfigError, DataError
from tests.fitting import fitted, tensors

CELL = 0x8928308280FFFFF
FIELDS = [1, 0, 9, 20, 0, 6, 0, 4, 0, 5, 0, 0, 3, *[7] * 6]


@pytest.mark.parametrize("value", [CELL, str(CELL), f"{CELL:x}", f"{CELL:#X}"])
def test_fields_from_every_spelling(value):
    assert tensors(fitted("h3", [value]), [value, None]).tolist() == [FIELDS, [1, 0, 0, 0, *[7] * 15]]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (float(CELL), "rounded"),
        ("6.177E+17", "rounded"),
        (CELL + 1, "not an H3"),
        (-1, "not an H3"),
        ("x", "not an H3"),
    ],
)
def test_what_is_no_index_is_refused(value, cause):
    with pytest.raises(DataError, match=cause):
        fitted("h3", [value])


def test_fill_value():
    assert tensors(fitted("h3", [CELL], fill_value=CELL), [None]).tolist() == [FIELDS]
    with pytest.raises(ConfigError, match="not an H3 index"):
        fitted("h3", [CELL], fill_value=7)
