"""The kernel for regular ISO 8601 times agrees with the general parser."""

import random
from datetime import UTC, datetime
from unittest import mock
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from streampred.times import create_time_format, iso_scan, parse_times


def generate_texts(rng, offsets):
    return [
        f"{datetime.fromtimestamp(rng.randrange(4_102_444_800), UTC):%Y-%m-%d{rng.choice('T ')}%T}"
        + f".{rng.randrange(10**9):09}"[: rng.choice([0, 2, 4, 7, 10])]
        + rng.choice(offsets)
        for _ in range(2000)
    ]


def check_agreement(texts, zone=UTC):
    """Return whether the kernel accepted `texts`."""
    if (result := iso_scan.scan_iso_dates(series := pl.Series(texts), zone)) is not None:
        with mock.patch.object(iso_scan, "_MAX_ROW_COUNT", 0):
            times_us, invalid, style = parse_times(series, create_time_format(zone))
        assert invalid is None or not invalid.any()
        assert (result[0].tolist(), result[1]) == (times_us.tolist(), style)
    return result is not None


@pytest.mark.parametrize("zone", [UTC, ZoneInfo("Europe/Paris")])
def test_regular_times_agree(zone):
    rng = random.Random(0)
    assert check_agreement(generate_texts(rng, ["Z", "+00:00", "-09:30", "+14:00"]), zone)
    assert check_agreement(generate_texts(rng, [""]), zone) == (zone is UTC)
    assert not check_agreement(generate_texts(rng, ["", "Z"]), zone)


@pytest.mark.parametrize("text", ["2024-02-29T23:50:50.5+01:00", "2023-02-28 20:00:00"])
def test_time_with_one_changed_character_agrees_or_is_left_to_the_general_parser(text):
    variants = [
        text[:index] + character + text[index + 1 :]
        for index in range(len(text) + 1)
        for character in ["", *"023469-:.Z\0"]
    ]
    accepted = [
        variant
        for variant in variants
        if iso_scan.scan_iso_dates(pl.Series([text] * 99 + [variant]), UTC)
    ]
    assert 0 < len(accepted) < len(variants) / 2
    assert check_agreement([text] * 100 + accepted)
