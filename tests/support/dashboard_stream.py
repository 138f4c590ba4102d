"""Hourly links in three teams, which cross the end of daylight saving time and have a burst."""

import random
from datetime import datetime
from zoneinfo import ZoneInfo

from support.streams import to_csv

HOUR_S = 3600
ZONE = ZoneInfo("Europe/Paris")
START_S = int(datetime(2024, 10, 24, tzinfo=ZONE).timestamp())
REPEATED_HOUR, BURST_HOUR, HOUR_COUNT = 74, 80, 82  # hours 74 and 75 both start at 02:00
LONG_NAME = "maximiliana.von-hohenberg@research.example.org"
TEAMS = {
    "design": ["Zoë", "Müller", "ann", "bob"],
    "sales": ["cy", "di", "ed", LONG_NAME],
    "support": ["flo", "gus", "hal", "ivy"],
}
MODEL_OPTIONS = (
    "--window",
    "1h",
    "--horizon",
    "6h",
    "--timezone",
    ZONE.key,
    "--groups",
    "groups.csv",
)
RUN_OPTIONS = *MODEL_OPTIONS, "--rank", "--alerts", "alerts.jsonl", "--to", "out.csv"
_GROUPS_CSV = "node,group\n" + "".join(
    f"{node},{team}\n" for team, nodes in TEAMS.items() for node in nodes
)


def generate_links(hours):
    return [*_generate_hour(hour) for hour in hours]


def _generate_hour(hour):
    rng, teams = random.Random(hour), list(TEAMS.values())
    pairs = [
        rng.choice([team[:2], team[:2], team[2:], rng.sample(team, 2)])
        for team in rng.choices(teams, [3, 2, 1], k=rng.randrange(30, 60))
    ]
    pairs += [[rng.choice(team) for team in rng.sample(teams, 2)]] * (hour % 3 == 0)
    pairs += [["gus", "hal"]] * (200 * (hour == BURST_HOUR))
    return sorted((START_S + hour * HOUR_S + rng.randrange(HOUR_S), *pair) for pair in pairs)


def format_local_time(time_s):
    return datetime.fromtimestamp(time_s, ZONE).strftime("%Y-%m-%d %H:%M %Z")


def write_inputs(directory, links):
    """Write links.csv, and the groups.csv of MODEL_OPTIONS."""
    (directory / "links.csv").write_text(to_csv(links))
    (directory / "groups.csv").write_text(_GROUPS_CSV)
