"""The rates and notices of /api/status, under a simulated clock."""

from types import SimpleNamespace

import pytest

from streampred.data import RejectedRecord
from streampred.protocols import RunUpdate
from streampred.runner.reject_reasons import RejectReasons
from streampred.web import feed, status
from support.sites import to_keyed_csv

START = 1_700_000_400  # a multiple of the window


@pytest.fixture
def advance(store, fill_store, client, monkeypatch):
    """Returns a function that sends an update `seconds` later, and returns the status of a key."""
    clock = SimpleNamespace(now=0.0)
    fake_time = SimpleNamespace(monotonic=lambda: clock.now, time=lambda: START + 60 + clock.now)
    for module in (feed, status):
        monkeypatch.setattr(module, "time", fake_time)
    updates = []
    with monkeypatch.context() as patch:
        patch.setattr(store, "apply_update", updates.append)
        rows = [(site, START + 59, "ann", "bob") for site in "ab"]
        fill_store(to_keyed_csv(rows), key="site", window=60, model="persistence")
    for update in updates:
        store.apply_update(update._replace(state="reading", is_bounded=False))
    latest = {item.stream_key: item for update in updates for item in update.stream_updates}

    def advance(seconds, links=0, rejected=0, filtered=0, key="a"):
        """The new links are those of key "a"."""
        clock.now += seconds
        run, stream = store.run_status, store.views["a"].status
        stream = stream._replace(link_count=stream.link_count + links)
        rejected_count = run.rejected_count + rejected
        store.apply_update(
            run._replace(
                stream_updates=[latest["a"]._replace(status=stream)] if links else [],
                link_count=run.link_count + links,
                rejected_count=rejected_count,
                filtered_count=run.filtered_count + filtered,
                reject_reasons=[("the time is invalid", rejected_count)] if rejected_count else [],
            )
        )
        return client.get("/api/status", params={"key": key}).json()

    return advance


def get_notices(response):
    return {notice["kind"]: notice["message"] for notice in response["notices"]}


def test_each_key_has_its_own_rate_and_notices(advance):
    for _ in range(20):
        response = advance(1, links=30)
    assert response["stream"]["links_per_second"] == response["links_per_second"] == 30
    assert response["notices"] == []
    response = advance(0, key="b")
    assert (response["stream"]["links_per_second"], response["stream"]["idle_seconds"]) == (0, 20)
    assert get_notices(response) == {"stalled": "No link has arrived for this key in the last 20s."}


def test_a_stopped_feed_stalls_and_then_expires(advance):
    assert advance(9)["notices"] == []
    response = advance(2)
    assert get_notices(response) == {"stalled": "No link has arrived in the last 11s."}
    assert not response["stream"]["expired"]
    response = advance(50)
    assert response["stream"]["expired"]
    assert "ended at 2023-11-14 22:22 UTC" in get_notices(response)["expired"]


def test_a_slow_feed_is_not_stalled_between_its_usual_links(advance):
    advance(15, links=1)
    assert advance(20)["notices"] == []


def test_rejected_and_filtered_rows_are_explained(advance):
    assert advance(1, links=100, rejected=5, filtered=500)["notices"] == []
    assert get_notices(advance(1, rejected=4)) == {
        "rejecting": "The run has rejected its last 4 rows. The latest cause: the time is invalid."
    }
    assert advance(1, links=100)["notices"] == []
    assert "rejected 90 of its last 100" in get_notices(advance(6, 10, rejected=90))["rejecting"]
    assert advance(6, links=10)["notices"] == advance(1, filtered=7)["notices"] == []
    assert "7 rows since the last link" in get_notices(advance(30))["filtered"]


def test_a_paced_file_has_no_notices(advance, store):
    store.apply_update(store.run_status._replace(is_bounded=True))
    assert advance(100, rejected=50)["notices"] == []


def test_a_few_rejects_among_the_first_rows_are_no_notice(client, store):
    reasons = [("no key", 5)]
    store.apply_update(
        RunUpdate("-", "reading", 5, None, [], link_count=99, reject_reasons=reasons)
    )
    assert client.get("/api/status").json()["notices"] == []


def test_a_retired_key_differs_from_an_unknown_one(advance, client, store):
    version = advance(1)["keys_version"]
    store.apply_update(store.run_status._replace(retired_keys=["b"]))
    assert client.get("/api/status").json()["keys_version"] > version
    for key, detail in (("b", "'b' was retired"), ("c", "there is no key 'c'")):
        response = client.get(f"/api/forecast?key={key}")
        assert (response.status_code, detail in response.text) == (404, True)


def test_reject_reasons_quote_no_values():
    reasons = RejectReasons()
    texts = [f"time {value!r} is invalid" for value in ("ann@x.org", "it's", "'\"")] + ["no key"]
    reasons.add_records([RejectedRecord(0, 0, text, "") for text in texts])
    assert reasons.list_reasons() == [("the time is invalid", 3), ("no key", 1)]
