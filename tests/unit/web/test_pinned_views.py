"""Requests can name a recent view, unless its nodes have expired."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

from streampred.protocols.updates import Expiry
from streampred.web import pinned_views
from support.streams import to_csv


@pytest.fixture
def replace_pinned_view(store, fill_store, client, monkeypatch):
    """Pins the forecast of a and b, and returns a function that applies a later one."""
    runs = []
    for start, pair in ((0, "ab"), (60, "cd")):
        runs.append(updates := [])
        with monkeypatch.context() as patch:
            patch.setattr(store, "apply_update", updates.append)
            fill_store(to_csv([(start + t, *pair) for t in (1, 2)]), window=60, model="persistence")
    for update in runs[0]:
        store.apply_update(update)
    view_id = client.get("/api/status?pin=true").json()["stream"]["view_id"]

    def replace_pinned_view(**fields):
        for update in runs[1]:
            stream_updates = [item._replace(**fields) for item in update.stream_updates]
            store.apply_update(update._replace(stream_updates=stream_updates))
        return view_id

    return replace_pinned_view


def get_top_node(client, **parameters):
    return client.get("/api/forecast", params=parameters).json()["rows"][0]["u"]


def test_a_pinned_view_is_served_until_its_timeout(replace_pinned_view, client, monkeypatch):
    monkeypatch.setattr(pinned_views, "time", SimpleNamespace(monotonic=lambda: 0))
    view_id = replace_pinned_view()
    assert (get_top_node(client, view_id=view_id), get_top_node(client)) == ("a", "c")
    assert client.get(f"/api/horizon?view_id={view_id}").json()["start"] == [60]
    assert client.get("/api/forecast?start=60").status_code == 409
    deadline = time.monotonic() + pinned_views.PIN_TIMEOUT_S
    monkeypatch.setattr(pinned_views, "time", SimpleNamespace(monotonic=lambda: deadline))
    assert get_top_node(client, view_id=view_id, limit=1) == "c"


def test_an_expiry_releases_the_pinned_views(replace_pinned_view, client, monkeypatch):
    monkeypatch.setattr(pinned_views, "time", SimpleNamespace(monotonic=lambda: 0))
    view_id = replace_pinned_view(expiries=[Expiry(0, np.array([1]))])
    assert get_top_node(client, view_id=view_id) == "c"
