import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, strategies as st

from feedline.errors import ConfigError
from tests.fitting import fitted, tensors
from tests.tables import config, feature, tensor

LEAP_DAY = [2024, 2, 29, 3, 60, 23, 5, 9, 83109]


@given(st.lists(st.datetimes(), min_size=1, max_size=5))
def test_fields_agree_with_the_standard_library(times):
    clocks = [(t.hour, t.minute, t.second, t.hour * 3600 + t.minute * 60 + t.second) for t in times]
    dates = [(t.year, t.month, t.day, t.weekday(), t.timetuple().tm_yday) for t in times]
    assert tensors(fitted("date", times), times).tolist() == [[*a, *b] for a, b in zip(dates, clocks, strict=True)]


@pytest.mark.parametrize(
    "values",
    [
        ["2024-02-29 23:05:09"],
        ["2024-02-29T23:05:09-05:00"],
        pa.array([datetime.datetime(2024, 3, 1, 4, 5, 9)], pa.timestamp("s", "America/New_York")),
    ],
)
def test_the_local_time_is_encoded(values):
    assert tensors(fitted("date", values), values).tolist() == [LEAP_DAY]


def test_a_missing_date_is_fixed():
    assert tensors(fitted("date", ["2020-01-01"]), [None, "n/a"]).tolist() == [[0] * 9] * 2
    feature = fitted("date", ["01|2020"], datetime_format="%m|%Y", fill_value="2024-02-29 23:05:09")
    assert tensors(feature, [None, "03|2021"]).tolist() == [LEAP_DAY, [2021, 3, 1, 0, 60, 0, 0, 0, 0]]
    with pytest.raises(ConfigError, match="fill_value"):
        tensors(fitted("date", ["2020-01-01"], fill_value="soon"), [None])


def test_a_date_s_tensor_is_also_one_number(local):
    frame = pd.DataFrame({"day": ["1969-12-31", None, "2024-03-01 06:00"], "y": [0, 1, 2]})
    data = local.preprocess(training_set=frame, config=config(feature("day", "date"), outputs=[feature("y", "number")]))
    days = data.preprocessor.inputs[0].days(np.stack(tensor(data, "day")))
    np.testing.assert_array_equal(days, [-1, np.nan, 19_783.25])
