import pyarrow as pa
import pytest

from feedline._table import TIME_OF_DAY, BadValues, Spelling, as_quantities

READINGS = {
    (TIME_OF_DAY, 49_500): ["13:45", "13:45:00", "1:45 PM", "1.45 p.m.", "01:45:00pm", "13h45", "1345", "T13:45:00Z",
                            "13:45:00.000+02:00", "13:45 Uhr", "1:45\N{NARROW NO-BREAK SPACE}PM EST", "13.45.00"],
    (TIME_OF_DAY, 0): ["0:00", "12 AM", "12:00 a.m.", "midnight"],
    (TIME_OF_DAY, 43_200): ["12pm", "Noon"],
    (TIME_OF_DAY, 90_000): ["25:00", "25:00:00"],
    ("min", 90): ["90", "90 mins", "1.5 hours", "1h30m", "1h30", "1 hour and 30 minutes", "1 hr, 30 min", "PT1H30M",
                  "1:30:00", "90:00", "0 days 01:30:00", "5,400.0 s", "P0DT1H30M0S"],
    ("h", 25): ["1 day, 1:00:00", "1d 1h", "1.01:00:00", "P1DT1H"],
    ("h", -1): ["-1 days +23:00:00", "-1 day, 23:00:00", "-1:00:00", "-60 min", "-0h 60m"],
    ("months", 18): ["1y 6m", "1 year 6 mons", "P1Y6M"],
    ("kg", 1.5): ["1.5kg", "1.5 KG", "1500 g", "1.5 kgs.", "1.5"],
    ("$", -1200.5): ["-$1,200.50", "($1,200.50)", "$-1200.5", "-$1.2005K", "-1,200.50 $"],
    ("1", 2e6): ["2M", "2000k", "20 Lakh", "0.002bn", "2000000"],
    ("sq ft", 800): ["800 sq. ft.", "800 sqft"],
    ("bhp", None): ["null bhp", "n/a", " "],
}  # fmt: skip


@pytest.mark.parametrize(("unit", "value"), READINGS)
def test_every_spelling_gives_the_value(unit, value):
    texts = READINGS[unit, value]
    assert as_quantities(pa.array(texts), Spelling(thousands=","), unit).to_pylist() == pytest.approx(
        [value] * len(texts)
    )


@pytest.mark.parametrize(
    ("unit", "text"),
    [("kg", "5 km"), ("$", "€5"), ("MW", "5 mW"), ("MB", "5 Mb"), ("K", "950"), ("m", "1:30"), ("kg", "1.2.3 kg"),
     ("s", "soon"), (TIME_OF_DAY, "13:75"), (TIME_OF_DAY, "13:45 PM"), (TIME_OF_DAY, "9")],
)  # fmt: skip
def test_what_does_not_convert_is_refused(unit, text):
    with pytest.raises(BadValues) as refusal:
        as_quantities(pa.array([None, text]), Spelling(), unit)
    assert (refusal.value.value, refusal.value.positions.tolist()) == (text, [1])


@pytest.mark.parametrize("kind", [pa.duration("s"), pa.duration("ms"), pa.duration("ns")])
def test_a_typed_duration_is_the_same_in_any_resolution(kind):
    assert as_quantities(pa.array([5400, None], pa.duration("s")).cast(kind), Spelling(), "h").to_pylist() == [
        1.5,
        None,
    ]
