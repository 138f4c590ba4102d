"""The HTTP API, called in process on a ViewStore that a run has filled."""

from types import SimpleNamespace

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import streampred
from streampred.api.run import run_stream
from streampred.config.loader import load_config
from streampred.data.pairs import Pairs
from streampred.web.server_process import ServerConfig
from support import html_injection
from support.processes import pipe_to_stdin
from support.sites import KEYED_LINKS, SITES, to_keyed_csv

LINKS = html_injection.generate_links(12)


@pytest.mark.parametrize("directed", [False, True])
def test_responses_match_the_engine(client, fill_store, directed):
    fill_store(directed=directed)
    *earlier_forecasts, forecast = streampred.Engine("1h", directed=directed).run(LINKS)
    rows = forecast.to_polars().drop("start", "end").to_dicts()

    paged_rows, offset = [], 0
    while offset is not None:
        page = client.get(f"/api/forecast?limit=5&offset={offset}&start={forecast.start}").json()
        paged_rows, offset = paged_rows + page["rows"], page["next_offset"]
    assert (paged_rows, page["pairs"], page["total"]) == (rows, len(rows), forecast.total)

    for node in [*html_injection.NODE_IDS, "unseen"]:
        node_rows = [row for row in rows if node in (row["u"], row["v"])]
        for offset in (0, 2):
            page = client.get("/api/forecast", params={"node": node, "limit": 2, "offset": offset})
            assert page.json()["rows"] == node_rows[offset:][:2]
            assert page.json()["pairs"] == len(node_rows)
        pair = client.get(
            "/api/pair", params={"u": "x" if node == "bob" else "bob", "v": node}
        ).json()
        assert pair["links"] == forecast[pair["u"], node]
        assert pair["probability"] == forecast.chance(pair["u"], node)

    explanation = client.get("/api/explain?u=ann&v=bob").json()
    assert [tuple(row.values()) for row in explanation["reasons"]] == forecast.explain(
        "ann", "bob", 6
    )
    assert explanation["history"]["predicted"] == [
        earlier["ann", "bob"] for earlier in earlier_forecasts
    ]
    pairs = [("ann", "bob")] + [("bob", "ann")] * (not directed)
    assert explanation["history"]["appeared"] == [
        sum(link[1:] in pairs for link in html_injection.generate_links(1, hour))
        for hour in range(1, 12)
    ]

    matrix = client.get("/api/matrix").json()
    for row in rows:
        cell = matrix["links"][matrix["nodes"].index(row["u"])][matrix["nodes"].index(row["v"])]
        assert cell == pytest.approx(row["expected"], abs=1e-4)
    assert client.get("/api/nodes?search=7").json()["nodes"] == ["7", "007"]


def test_user_and_item_with_the_same_id_are_distinct(client, fill_store, tmp_path):
    text = "t,user,item\n1,4,4\n2,4,5\n3,4,5\n4,6,4\n"
    fill_store(text, window=60, model="persistence", state=str(tmp_path / "state"))
    assert client.get("/api/forecast?node=4").json()["pairs"] == 3
    matrix = client.get("/api/matrix").json()
    assert (matrix["nodes"], matrix["columns"]) == (["4", "6"], ["5", "4"])
    assert matrix["links"] == [[2, 1], [0, 1]]


def test_key_parameter_selects_the_stream(client, fill_store):
    fill_store(to_keyed_csv(KEYED_LINKS), key="site")
    assert client.get("/api/keys").json() == sorted(SITES)
    assert client.get("/api/forecast").status_code == 422
    assert 'streampred_links_total{key="007"}' in client.get("/metrics").text
    for key in ("007", "oslo"):
        *_, forecast = streampred.Engine("1h").run(SITES[key])
        [row] = client.get(f"/api/forecast?key={key}&limit=1").json()["rows"]
        assert (row["u"], row["v"], row["links"]) == forecast.top(1)[0]


def test_scores_weights_and_metrics_match_a_backtest(client, fill_store):
    schedule = {"observe": "2h", "lead": "1h"}
    fill_store(model="linear", **schedule)
    scores = client.get("/api/scores").json()
    for model, prefix in (("persistence", "persistence_"), ("linear", "")):
        report = streampred.backtest(LINKS, "1h", model=model, **schedule)
        windows = report.per_window()
        assert scores["start"] == windows["start"].to_list()
        for name in ("tp", "predicted"):
            assert scores[prefix + name] == pytest.approx(windows[name].to_list(), abs=1e-4)
    weights = client.get("/api/weights").json()["weights"]
    assert {name: series[-1] for name, series in weights.items()} == pytest.approx(
        report.weights, abs=1e-5
    )
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = {sample.name: sample.value for family in families for sample in family.samples}
    assert samples["streampred_links_total"] == len(LINKS)
    assert samples["streampred_f_score"] == pytest.approx(report.f_score)


def test_status_and_metrics_count_alerts_and_the_links_of_all_keys(client, store, fill_store):
    fill_store(to_keyed_csv(KEYED_LINKS), key="site", model="persistence")
    store.apply_update(store.run_status._replace(alert_count=3))
    status = client.get("/api/status").json()
    assert (status["alerts"], status["links"]) == (3, len(KEYED_LINKS))
    assert "\nstreampred_alerts_total 3.0\n" in client.get("/metrics").text


def test_invalid_requests_report_the_cause(client, fill_store):
    fill_store(model="ewma")
    for path, status_code, detail in [
        ("/api/forecast?limit=0", 422, "limit"),
        ("/api/forecast?limit=many", 422, "integer"),
        ("/api/forecast?limit=10001", 422, "10000"),
        ("/api/forecast?offset=-1", 422, "offset"),
        (f"/api/forecast?offset={10**30}", 422, "offset"),
        ("/api/forecast?top=5", 422, "unknown parameter 'top'"),
        ("/api/forecast?node=", 422, "node"),
        ("/api/forecast?start=1", 409, "starts at 43200"),
        ("/api/forecast?key=x", 404, "no key 'x'"),
        ("/api/pair?u=ann", 422, "required"),
        ("/api/explain?u=ann&v=ann", 422, "different"),
        ("/api/matrix?size=100000", 422, "size"),
        ("/api/scores?limit=1.5", 422, "limit"),
        ("/api/events?x=1", 422, "unknown"),
    ]:
        response = client.get(path)
        assert (response.status_code, detail in response.text) == (status_code, True), path
    for node_id in ("%00", "%ff%fe", "9" * 30, "x" * 5000):
        for path in ("/api/explain?u=ann&v=", "/api/forecast?node=", "/api/nodes?search="):
            assert client.get(path + node_id).status_code == 200
    assert client.post("/api/forecast").status_code == 405
    assert client.get("/api/forecast", headers={"Host": "other.example"}).status_code == 400
    assert client.get("/", headers={"Host": "localhost:1"}).status_code == 200


@pytest.mark.parametrize("client", ["test-token"], indirect=True)
def test_every_data_route_requires_the_token(client):
    routes = client.get("/openapi.json").json()["paths"].keys() - {"/health", "/ready"}
    assert {"/metrics", "/api/events", "/api/forecast"} < routes
    for route in routes:
        for header in (None, b"Bearer test", b"Bearer \xe9", b"Basic test-token", b"Bearer"):
            headers = {"Authorization": header} if header else {}
            assert client.get(f"{route}?limit=bad", headers=headers).status_code == 401, route
    for route in ("/api/status", "/api/scores"):  # responses of /api/scores are cached
        assert client.get(route, headers={"Authorization": "Bearer test-token"}).is_success
        assert client.get(route, headers={"Authorization": "Bearer test"}).status_code == 401
        assert client.get(route).status_code == 401
    assert client.get("/health").is_success


@pytest.mark.parametrize("address", ["0.0.0.0:1", "[::]:1", "example.org:1", "192.0.2.1"])
def test_non_loopback_address_requires_a_token(address):
    with pytest.raises(streampred.InputError, match="STREAMPRED_TOKEN"):
        ServerConfig.from_address(address, None)
    assert not ServerConfig.from_address(address, "secret").is_local
    assert (
        ServerConfig.from_address("80", None).host
        == ServerConfig.from_address(":80", None).host
        == "127.0.0.1"
    )


def test_update_invalidates_cached_responses(client, fill_store):
    for start in range(60, 360, 60):
        fill_store(f"t,u,v\n{start - 1},a,b\n", window=60, model="persistence")
        assert client.get("/api/status").json()["stream"]["start"] == start
        assert client.get("/api/forecast").json()["start"] == start


def test_page_order_is_stable_with_tied_rows():
    rng = np.random.default_rng(0)
    pairs = Pairs.from_keys(np.arange(60), np.arange(60) + 100)
    prediction = streampred.Prediction(pairs, *rng.integers(3, size=(2, 60)) / 2)
    rows = rng.permutation(60)
    expected = sorted(rows, key=lambda row: (-prediction.links[row], -prediction.probability[row]))
    for top in range(62):
        assert prediction.sort_rows(rows, top).tolist() == expected[:top]


def test_a_wrong_clock_is_reported_with_its_node(client, store, tmp_path):
    links = [(10 * i + 7200 * (i % 9 == 4), f"a{i % 9}", f"b{i % 7}") for i in range(500)]
    options = {"window": "1h", "model": "persistence", "to": str(tmp_path / "out.csv")}
    subscriber = SimpleNamespace(
        is_update_due=True, answer_requests=lambda recommend: None, send_update=store.apply_update
    )
    with pipe_to_stdin(html_injection.to_json_lines(links)):
        run_stream(["-"], load_config(options, list(options)), subscriber=subscriber)
    stream = client.get("/api/status").json()["stream"]
    assert (stream["skewed"], stream["skew_seconds"], stream["skewed_nodes"]) == (55, 7190, ["a4"])
    assert client.get("/api/clocks").json()["nodes"] == [
        {"node": "a4", "offset_seconds": 7190, "links": 55}
    ]
    metrics = client.get("/metrics").text
    assert 'streampred_skewed_links_total{key=""} 55.0' in metrics
    assert 'streampred_skew_seconds{key=""} 7190.0' in metrics
