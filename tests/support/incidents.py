"""Inputs and checks shared by the tests of alert delivery."""

import json
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from incident_stream import create_incident_links, get_time_s
from support.processes import read_text_or_empty, run_in_process
from support.streams import to_csv

INCIDENT_LINKS = create_incident_links()
HOURLY_EWMA = ("--window", "1h", "--model", "ewma")
SITES = ("lyon", "oslo", "riga")
COLUMNS = ["id", "time", "kind", "status", "u", "v", "observed", "expected", "reason"]


def select_hours(start, stop):
    return [link for link in INCIDENT_LINKS if get_time_s(start) <= link[0] < get_time_s(stop)]


def to_site_csv(links, sites=SITES):
    """Return CSV text in which each of `sites` has all of `links`."""
    return "site,t,u,v\n" + "".join(f"{site},{t},{u},{v}\n" for t, u, v in links for site in sites)


def read_alerts(path):
    return list(map(json.loads, read_text_or_empty(path).split("\n")[:-1]))


def sort_by_key(rows):
    """Keys have no order among each other."""
    return sorted(rows, key=lambda row: row.get("key", ""))


@cache
def compute_expected_alerts(is_keyed=False):
    """Return the rows of an uninterrupted run on a file of INCIDENT_LINKS."""
    with TemporaryDirectory() as directory:
        text = (to_site_csv if is_keyed else to_csv)(INCIDENT_LINKS)
        Path(directory, "links.csv").write_text(text)
        options = "--alerts", "alerts.jsonl", *("--key", "site") * is_keyed
        result = run_in_process(["run", "links.csv", *HOURLY_EWMA, *options], directory)
        assert result.returncode == 0, result.stderr
        rows = read_alerts(Path(directory, "alerts.jsonl"))
    assert {"burst", "missing"} <= {row["kind"] for row in rows if row["status"] == "resolved"}
    assert find_open_ids(rows)
    return sort_by_key(rows)


def find_open_ids(alerts):
    """Return the open incidents, after checking that each opens once and then resolves once."""
    statuses_by_id = {}
    for alert in alerts:
        row = alert if isinstance(alert, dict) else {"id": alert.id, "status": alert.status}
        statuses_by_id.setdefault(row["id"], []).append(row["status"])
    for alert_id, statuses in statuses_by_id.items():
        assert statuses in (["open"], ["open", "resolved"]), (alert_id, statuses)
    return {alert_id for alert_id, statuses in statuses_by_id.items() if statuses == ["open"]}
