"""A regular stream with incidents that any detector must find, for the checks of delivery."""

HOUR_S = 3600
START_S = 1_704_067_200  # a Monday's midnight
HOST_COUNT, HEARTBEAT_INTERVAL_S = 8, 1200
# Hours after START_S. The heartbeat of the last incident does not return.
DEAD_HOURS, BURST_HOUR, OUTAGE_HOURS = range(76, 81), 86, range(98, 102)
LAST_INCIDENT_HOUR, HOUR_COUNT = 112, 118


def get_time_s(hour: float) -> int:
    return START_S + round(hour * HOUR_S)


def create_heartbeats(hour: int, dead_hosts=(), burst_host=None) -> list[tuple[int, str, str]]:
    """Return one hour of sorted links. `burst_host` sends a hundred times as many."""
    links = []
    for host in range(HOST_COUNT):
        interval_s = HEARTBEAT_INTERVAL_S // (100 if host == burst_host else 1)
        times_s = range(get_time_s(hour) + 1 + host, get_time_s(hour + 1), interval_s)
        links += [(t, f"host{host}", f"peer{host}") for t in times_s if host not in dead_hosts]
    return sorted(links)


def create_incident_links() -> list[tuple[int, str, str]]:
    """Return a stream in which host0 stops, host1 bursts, the feed stops, and host2 stops."""
    return [
        *create_heartbeats(
            hour,
            dead_hosts=[0] * (hour in DEAD_HOURS) + [2] * (hour >= LAST_INCIDENT_HOUR),
            burst_host=1 if hour == BURST_HOUR else None,
        )
        for hour in range(HOUR_COUNT)
        if hour not in OUTAGE_HOURS
    ]
