"""The data frame of the alerts that `on_alert` has received."""

from collections.abc import Iterable

import polars as pl

from streampred.data import Alert
from streampred.data.pandas_frames import ResultFrame
from streampred.runner.alert_tables import AlertFormatter


def tabulate_alerts(alerts: Iterable[Alert]) -> pl.DataFrame:
    """Return a data frame with a row for each alert, and a column for each of its fields.

    The times are in UTC if the alerts come from streams in different time zones.
    """
    alerts = list(alerts)
    formatter = AlertFormatter(
        is_keyed=any(alert.key is not None for alert in alerts),
        in_utc=len({alert.style.zone for alert in alerts}) > 1,
    )
    tables = list(formatter.tabulate_alerts(alerts)) or [formatter.create_header()]
    frame = pl.concat(tables, how="vertical_relaxed")
    if not any(isinstance(node, str) for alert in alerts for node in (alert.u, alert.v)):
        frame = frame.cast({"u": pl.Int64, "v": pl.Int64})
    return ResultFrame(frame)
