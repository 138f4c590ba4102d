"""A simulated office, in which the tests of the alert detector plant anomalies."""

from functools import cache

import numpy as np

from streampred import Engine

HOUR, DAY = 3600, 86_400
MONDAY = 1_704_672_000  # 8 January 2024, a week before a public holiday in the US
BUSY_PAIR = 0, 1


def get_time(day, hour=0.0):
    return MONDAY + round(day * DAY + hour * HOUR)


@cache
def create_office(day_count, days_off=()):
    """Return the links of 12 people, who work from 9 to 17 on weekdays."""
    rng, links = np.random.default_rng(0), []
    for day in range(day_count):
        for u in range(12) if day % 7 < 5 and day not in days_off else ():
            for v in ((u + 1) % 12, (u + 5) % 12):
                times = rng.integers(get_time(day, 9), get_time(day, 17), rng.poisson(32))
                links += [(t, u, v) for t in times.tolist()]
    return sorted(links)


def repeat_link(pair, start, end, interval):
    return [(t, *pair) for t in range(start, end, interval)]


def collect_alerts(links, window="1h", **options):
    alerts = []
    engine = Engine(window, on_alert=alerts.append, **{"directed": True} | options)
    engine.update_many(*zip(*sorted(links), strict=True))
    engine.finish()
    return alerts


def describe_alerts(alerts):
    """Return each alert's kind, status, nodes, day and whole hour."""
    return [
        (alert.kind, alert.status, alert.u, alert.v, *divmod((alert.time - MONDAY) // HOUR, 24))
        for alert in alerts
    ]
