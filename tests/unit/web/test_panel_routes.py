"""The routes for the horizon, groups, network, alerts and known nodes, against the commands."""

import asyncio
import json
import pickle
import re
import unicodedata
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import streampred
from streampred.api.demo import run_live_demo
from streampred.runner.shutdown import Interrupted
from streampred.web.app import create_app
from streampred.web.network import find_clusters
from streampred.web.server_process import ServerConfig
from support import incidents
from support.sites import KEYED_LINKS, SITES, to_keyed_csv
from support.streams import to_csv

GROUPS = {f"p{number}": "ABC"[number // 4] for number in range(11)}  # p11 is in no group
GROUPS_CSV = "node,group\n" + "".join(f"{node},{group}\n" for node, group in GROUPS.items())


def get_json(client, route, **parameters):
    response = client.get(f"/api/{route}", params=parameters)
    assert response.is_success, response.text
    return response.json()


@pytest.mark.parametrize("key", [None, "oslo"])
def test_horizon_groups_and_network_match_the_engine(client, fill_store, write_file, key):
    options = {"horizon": "3h", "groups": str(write_file(GROUPS_CSV, "groups.csv"))}
    links, parameters = SITES["oslo"], {"key": key} if key else {}
    rows = [row for row in KEYED_LINKS if row[0] in ("oslo", "7")]
    fill_store(
        to_keyed_csv(rows) if key else to_csv(links), **options, **({"key": "site"} if key else {})
    )
    horizon = list(streampred.Engine("1h", **options).run(links))[-3:]
    forecast = horizon[0]

    columns = get_json(client, "horizon", **parameters)
    names = "start", "end", "total", "low", "high"
    assert list(zip(*(columns[name] for name in names), strict=True)) == [
        (item.start, item.end, item.total, *item.total_interval) for item in horizon
    ]

    for level in (0.8, 0.5):
        matrix = get_json(client, "groups", level=level, **parameters)
        cells = forecast.aggregate_links("group", level).drop("start", "end").to_dicts()
        assert (matrix["rows"], matrix["groups"]) == (cells, ["A", "B", "C", None])
    matrix = get_json(client, "groups", level=0.5, size=3, **parameters)
    assert matrix["rows"] == [cell for cell in cells if cell["v"] is not None]
    assert matrix["omitted"] == 1

    network = get_json(client, "network", limit=5, new=2, **parameters)
    observed = {frozenset(pair) for t, *pair in links if t >= forecast.start - 3600}
    rows = forecast.to_polars().drop("issued_at", "start", "end").to_dicts()
    rows = [row | {"new": {row["u"], row["v"]} not in observed} for row in rows]
    top_new = [row for row in rows if row["new"]][:2]
    ids = [node["id"] for node in network["nodes"]]
    assert len(top_new) == 2
    assert network["edges"] == [
        row | {"source": ids.index(row["u"]), "target": ids.index(row["v"])}
        for row in rows
        if row in rows[:5] + top_new
    ]
    assert [node["group"] for node in network["nodes"]] == list(map(GROUPS.get, ids))
    capabilities = get_json(client, "status", **parameters)["capabilities"]
    assert capabilities == {"horizon": True, "groups": True, "ranker": False, "alerts": False}


def test_a_plain_run_has_one_window_and_names_the_missing_options(client, fill_store):
    for route in ("horizon", "groups", "network", "alerts", "clocks"):
        assert client.get(f"/api/{route}").status_code == 503
    fill_store("t,user,item\n1,4,4\n2,4,5\n3,4,5\n4,6,7\n", window=60, model="persistence")
    columns = get_json(client, "horizon")
    assert (columns["start"], columns["total"], columns["low"]) == ([60], [4], [None])
    for route, option in (("groups", "--groups"), ("alerts", "--alerts")):
        response = client.get(f"/api/{route}")
        assert (response.status_code, option in response.text) == (404, True)
    network = get_json(client, "network")
    nodes = [(node["id"], node["item"], node["group"]) for node in network["nodes"]]
    assert {(nodes[edge["source"]], nodes[edge["target"]]) for edge in network["edges"]} == {
        (("4", False, "cluster 1"), ("4", True, "cluster 1")),
        (("4", False, "cluster 1"), ("5", True, "cluster 1")),
        (("6", False, "cluster 2"), ("7", True, "cluster 2")),
    }


def test_the_community_model_gives_its_communities(client, fill_store):
    fill_store(to_csv(SITES["oslo"]), model="community")
    *_, forecast = streampred.Engine("1h", model="community").run(SITES["oslo"])
    between = forecast.between().select(pl.col("u", "v").cast(pl.String), "links").rows()
    rows = get_json(client, "groups")["rows"]
    assert [(row["u"], row["v"], row["expected"]) for row in rows] == between != []
    network = get_json(client, "network")
    communities = dict(forecast.communities().select("node", pl.col("community").cast(str)).rows())
    assert all(node["group"] == communities.get(node["id"]) for node in network["nodes"])
    assert (network["grouping"], len(network["groups"]) > 1) == ("communities", True)


def test_the_network_has_clusters_if_few_nodes_are_in_a_community(client, fill_store):
    couples = [(t, f"u{t % 20}", f"v{t % 20}") for t in range(200)]  # inactive afterwards
    triangle = [(t, *pair) for t in range(3600, 3660) for pair in ("ab", "bc", "ac")]
    fill_store(to_csv(couples + triangle), model="community")
    network = get_json(client, "network")
    assert network["grouping"] == "clusters"
    assert all(node["group"] for node in network["nodes"])


def test_an_ignored_option_is_reported_once(fill_store, write_file, caplog):
    groups = str(write_file(GROUPS_CSV, "groups.csv"))
    fill_store("t,u,v\n1,a,b\n2,a,b\n", model="linear", groups=groups)
    assert caplog.text.count("ignores these options: groups") == 1


def test_clusters_recover_planted_groups():
    rng, groups = np.random.default_rng(0), np.repeat([0, 1, 2], [14, 10, 6])
    links = rng.poisson(np.where(groups[:, None] == groups, 1.0, 0.03))
    assert find_clusters(np.triu(links).astype(float)) == groups.tolist()


@pytest.mark.parametrize("key", [None, "oslo"])
def test_alerts_match_the_sink(client, fill_store, tmp_path, key):
    links, parameters = incidents.INCIDENT_LINKS, {"key": key} if key else {}
    text = incidents.to_site_csv(links, ["lyon", key]) if key else to_csv(links)
    path = tmp_path / "alerts.jsonl"
    fill_store(text, model="ewma", alerts=str(path), **({"key": "site"} if key else {}))
    rows = [row for row in incidents.read_alerts(path) if row.pop("key", None) == key]
    expected = {row["id"]: dict(row) for row in rows if row["status"] == "open"}
    for row in (row for row in rows if row["status"] == "resolved"):
        expected[row["id"]] |= {"status": "resolved", "resolution": row["reason"]} | {
            f"resolved_{name}": row[name] for name in ("time", "observed", "expected")
        }
    response = get_json(client, "alerts", **parameters)
    assert {
        alert["id"]: {name: alert[name] for name in expected[alert["id"]]}
        for alert in response["alerts"]
    } == expected
    open_ids = incidents.find_open_ids(rows)
    assert 0 < response["open"] == len(open_ids) < len(expected)
    assert {alert["id"] for alert in response["alerts"][: len(open_ids)]} == open_ids
    alerts = get_json(client, "alerts", status="resolved", **parameters)["alerts"]
    assert {alert["id"] for alert in alerts} == expected.keys() - open_ids


def test_retention_erases_a_node_from_alerts_and_search(client, fill_store, tmp_path):
    links, path = incidents.INCIDENT_LINKS, tmp_path / "alerts.jsonl"
    node = next(row["u"] for row in incidents.compute_expected_alerts() if row["kind"] == "burst")
    end = links[-1][0]
    later = [(end + 600 * step, "x", "y") for step in range(1, 6 * 60)]
    fill_store(to_csv(links + later), model="ewma", alerts=str(path), retain="2d")
    assert node in {row["u"] for row in incidents.read_alerts(path)}
    assert {alert["u"] for alert in get_json(client, "alerts")["alerts"]} <= {None, "x", "y"}
    assert get_json(client, "nodes", search=node)["nodes"] == []


@pytest.mark.parametrize("model", ["persistence", "adaptive"])
def test_search_ignores_spelling_and_finds_unlisted_nodes(client, fill_store, model):
    zoe = unicodedata.normalize("NFD", "Zoë")
    links = [(1, "Øyvind Straße", "Zoey"), (3700, zoe, "Ann Müller"), (3701, "Müller", zoe)]
    fill_store(to_csv(links), model=model)
    for text, expected in {
        "zoe": [zoe, "Zoey"],
        "ZOË": [zoe, "Zoey"],
        "Müller ": ["Müller", "Ann Müller"],
        " ann  muller": ["Ann Müller"],
        "oyvind strasse": ["Øyvind Straße"],
        "nobody": [],
    }.items():
        matches = get_json(client, "nodes", search=text)
        assert matches["nodes"] == expected
        assert matches["unlisted"] == [
            node for node in expected if not get_json(client, "forecast", node=node)["pairs"]
        ]
    if model == "persistence":
        assert get_json(client, "nodes", search="zoe")["unlisted"] == ["Zoey"]


def test_search_finds_an_unlisted_integer_id(client, fill_store):
    fill_store("t,u,v\n1,123,45\n3700,6,1234\n", model="persistence")
    matches = get_json(client, "nodes", search="123")
    assert (matches["nodes"], matches["unlisted"]) == (["123", "1234"], ["123"])


def test_scores_are_annotated_on_request(client, fill_store):
    fill_store(model="ewma", exclude=["7200..14400"])
    columns = get_json(client, "scores")
    assert {len(column) for column in columns.values()} == {9}
    scores = get_json(client, "scores", annotate=True)
    assert scores["excluded"] == [[7200, 14400, "excluded"]]
    assert f"F {get_json(client, 'status')['stream']['f_score']:.3f}" in scores["summary"]


def test_a_long_horizon_adds_little_to_an_update(fill_store, store, monkeypatch):
    def measure_update_bytes(**options):
        updates = []
        monkeypatch.setattr(store, "apply_update", updates.append)
        fill_store(to_csv(SITES["7"]), **options)
        *_, update = (item for run in updates for item in run.stream_updates if item.forecast)
        return len(pickle.dumps((update.forecast, update.context)))

    assert measure_update_bytes(horizon="24h") < measure_update_bytes() + 4000


def test_the_demo_fills_every_panel_after_its_warm_up(client, store):
    def send_update(update):
        store.apply_update(pickle.loads(pickle.dumps(update)))
        if (index := store.views[None].forecast_index) and index.period[
            "start"
        ] == "2024-01-03T12:00:00":
            raise Interrupted

    subscriber = SimpleNamespace(
        is_update_due=True, answer_requests=lambda recommend: None, send_update=send_update
    )
    with pytest.raises(Interrupted):
        run_live_demo(subscriber, "1h")
    status = get_json(client, "status")
    assert all(status["capabilities"].values())
    assert len(get_json(client, "horizon")["start"]) == 24
    assert len(get_json(client, "groups")["groups"]) == 8
    assert all(node["id"][:2] == node["group"] for node in get_json(client, "network")["nodes"])
    [clock] = get_json(client, "clocks")["nodes"]
    assert (clock["node"], clock["offset_seconds"]) == ("2A-06", pytest.approx(600, abs=60))
    alerts = get_json(client, "alerts", status="open")["alerts"]
    assert any(alert["time"][11:13] == "11" and "partners" in alert["reason"] for alert in alerts)


def test_an_event_stream_starts_with_each_forecast_and_ends_with_its_client(store, fill_store):
    fill_store(to_keyed_csv(KEYED_LINKS), key="site", model="persistence")
    store.events = []  # as after a restart
    app = create_app(store, ServerConfig.from_address("0", None))

    async def read_events():
        messages, requests = [], asyncio.Queue()

        async def record_message(message):
            messages.append(message.get("body", b""))
            if b"".join(messages).count(b"data:") == len(SITES):
                requests.put_nowait({"type": "http.disconnect"})

        scope = {"type": "http", "method": "GET", "path": "/api/events", "query_string": b""}
        scope |= {"headers": [(b"host", b"localhost")], "asgi": {"spec_version": "2.3"}}
        await asyncio.wait_for(app(scope, requests.get, record_message), 60)
        return re.findall(rb"data: (.*)", b"".join(messages))

    assert {json.loads(data)["key"] for data in asyncio.run(read_events())} == SITES.keys()
