"""Recommendations over HTTP, which the server requests from the run."""

import pytest

OPTIONS = "--window", "1h", "--model", "ewma", "--directed"
ROWS = [f"{t},ann,{'bob' if t % 300 else 'cy'},east\n" for t in range(0, 9000, 100)]
TEXT = "t,u,v,site\n" + "".join(ROWS)


def get_nodes(client, **parameters):
    response = client.get("/api/recommendations", params={"node": "ann"} | parameters)
    return [item["node"] for item in response.json().get("recommendations", ())]


def test_a_live_run_recommends_from_its_latest_link_and_after_a_restart(start_server):
    arguments = "run", "-", *OPTIONS, "--rank", "--state", "state"
    process, client = start_server(*arguments)
    process.write_stdin(TEXT)
    process.wait_until(lambda: get_nodes(client) == ["bob", "cy"])
    process.write_stdin("8910,ann,di,east\n")  # which is ahead of the watermark
    process.wait_until(lambda: "di" in get_nodes(client))
    assert get_nodes(client, exclude=["bob", "di"]) == ["cy"]
    assert get_nodes(client, new_only=True) == []
    assert get_nodes(client, node="bob", direction="in", k=1) == ["ann"]
    assert client.get("/api/recommendations?node=eve").json()["fallback"]
    assert client.get("/api/recommendations?node=ann&k=0").status_code == 422
    expected = client.get("/api/recommendations?node=ann").json()
    process.stop_gracefully()
    process, client = start_server(*arguments)
    process.wait_until(lambda: client.get("/api/recommendations?node=ann").json() == expected)


@pytest.mark.parametrize("workers", [[], ["--workers", "1"]])
def test_a_keyed_run_recommends_after_its_source_has_ended(workers, start_server, write_file):
    path = write_file(TEXT + "9000,ann,eve,west\n")
    process, client = start_server("run", path, *OPTIONS, "--rank", "--key", "site", *workers)
    process.wait_until(lambda: "still serving" in process.log)
    process.wait_until(lambda: get_nodes(client, key="west") == ["eve"])
    assert get_nodes(client, key="east") == ["bob", "cy"]
    assert client.get("/api/recommendations?node=ann").status_code == 422
    process.stop_gracefully()


def test_a_run_without_a_ranker_names_the_option(start_server, write_file):
    process, client = start_server("run", write_file(TEXT), *OPTIONS)
    process.wait_until(lambda: "--rank" in client.get("/api/recommendations?node=ann").text)
