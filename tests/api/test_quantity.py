import pytest

from pumice.api.errors import FieldError
from pumice.api.quantity import millis
from pumice.api.times import parse_duration, parse_time


@pytest.mark.parametrize(
    ("spelling", "thousandths"),
    [("100m", 100), (0.1, 100), ("1.5Ki", 1_536_000), ("1e3", 10**6), ("1E", 10**21), ("1n", 1), ("+.5", 500)],
)
def test_quantities_are_exact(spelling, thousandths):
    assert millis(spelling) == thousandths


@pytest.mark.parametrize(("text", "seconds"), [("0", 0), ("1h30m", 5400), ("1.5s", 1.5), ("250ms", 0.25)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("parse", "text"),
    [(millis, "1GB"), (millis, "1K"), (millis, ""), (parse_duration, "90"), (parse_time, "2026-01-02")],
)
def test_a_wrong_spelling_is_shown_beside_a_right_one(parse, text):
    with pytest.raises(FieldError, match=f"such as .*, got '{text}'"):
        parse(text)
