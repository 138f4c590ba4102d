import pytest

from streampred.times.messages import explain_invalid_time
from streampred.times.parser import TimeFormat


@pytest.mark.parametrize("text", ["9999-12-31T23:59:59Z", "9999-01-01", "0001-01-01T00:00:00Z"])
def test_a_placeholder_year_is_out_of_range(text):
    assert explain_invalid_time(text, TimeFormat(is_dated=True)).startswith("is out of range")
