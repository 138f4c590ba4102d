import sys
from datetime import datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from streampred import Alert, Engine, InputError, Ranker, tabulate_alerts
from streampred.data.pandas_frames import convert_to_pandas
from streampred.times import TimeStyle


def test_integers_beside_nulls_are_not_rounded():
    frame = convert_to_pandas(pl.DataFrame({"u": [2**60 + 1, None], "v": [1, 2]}))
    assert frame.dtypes.astype(str).tolist() == ["Int64", "int64"]
    assert frame["u"].dropna().tolist() == [2**60 + 1]


def test_times_keep_their_zone():
    time = datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1)
    [converted] = convert_to_pandas(pl.DataFrame({"t": [time]}))["t"]
    assert (str(converted.tz), converted.timestamp()) == ("Europe/Paris", time.timestamp())


@pytest.mark.parametrize("library", ["pandas", "pyarrow"])
def test_a_missing_library_is_reported_with_its_extra(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=r'pandas and pyarrow.*pip install "\.\[pandas\]"'):
        convert_to_pandas(pl.DataFrame({"u": [1]}))


def test_aggregates_keep_integer_ids_beside_the_row_of_unseen_nodes():
    engine, nodes = Engine(60), [2**60 + index for index in range(41)]
    engine.update_many(range(0, 400, 10), nodes[:-1], nodes[1:])
    sources = engine.forecast().aggregate_links("source").to_pandas()["u"]
    assert sources.isna().any()
    assert sources.dropna().tolist() == nodes


def test_recommendations_convert():
    ranker = Ranker()
    assert list(ranker.recommend("ann").to_pandas()) == ["node", "probability"]
    ranker.update_many([1, 2], ["ann", "ann"], ["bob", "cy"])
    recommendations = ranker.recommend("ann")
    assert list(recommendations.to_pandas().itertuples(index=False)) == recommendations != []


def create_alert(u, v, zone="Europe/Paris", key=None):
    style = TimeStyle(dated=True, zoned=True, zone=ZoneInfo(zone))
    return Alert("a1", 10**15, "burst", "open", u, v, 9, 1.0, "too many", style=style, key=key)


def test_alerts_convert_with_their_ids_and_times():
    alerts = [create_alert(1, 2**60 + 1), create_alert(1, None)]
    frame = tabulate_alerts(iter(alerts)).to_pandas()
    assert list(frame) == list(tabulate_alerts([]).columns)
    assert frame["v"].dropna().tolist() == [2**60 + 1]
    assert frame["time"][0].isoformat() == alerts[0].time.isoformat()


def test_alerts_of_keys_in_several_zones_convert_to_utc():
    alerts = [create_alert("ann", "007", key="lyon"), create_alert("cy", None, "Asia/Tokyo", "uji")]
    frame = tabulate_alerts(alerts)
    assert frame.select("key", "v").rows() == [("lyon", "007"), ("uji", None)]
    assert frame["time"].dtype.time_zone == "UTC"
