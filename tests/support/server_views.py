"""All that a server says about its streams, for comparisons across a restart."""

import json
import time

# These describe the server's process, or depend on the wall clock.
VOLATILE_FIELDS = (
    *("run_id", "source", "state", "links_per_second", "idle_seconds", "silent_seconds"),
    *("lag_seconds", "notices", "expired", "reject_reasons", "alerts_version", "keys_version"),
    "restored",
)
PAIR_ROUTES = "/api/pair", "/api/explain"
OTHER_ROUTES = "/api/events", "/api/keys", "/api/recommendations"
TIMEOUT_S = 90


def read_view(client, pairs, key=None):
    """Return the body of every GET route by its path, to which the routes of `pairs` add a pair."""
    parameters = {} if key is None else {"key": key}
    routes = client.get("/openapi.json").json()["paths"]
    paths = [path for path in routes if path.startswith("/api/") and "get" in routes[path]]
    view = {
        path: client.get(path, params=parameters).json()
        for path in paths
        if path not in PAIR_ROUTES + OTHER_ROUTES
    }
    for fields in (view["/api/status"], view["/api/status"].get("stream") or {}):
        for name in VOLATILE_FIELDS:
            fields.pop(name, None)
    return view | {
        f"{path} {u} {v}": client.get(path, params=parameters | {"u": u, "v": v}).json()
        for path in PAIR_ROUTES
        for u, v in pairs
    }


def read_keyed_views(client, pairs):
    keys = client.get("/api/keys").json()
    return {
        f"{key} {path}": body
        for key in keys
        for path, body in read_view(client, pairs, key).items()
    }


def read_first_event(client, **parameters):
    with client.stream("GET", "/api/events", params=parameters) as response:
        lines = (line for line in response.iter_lines() if line.startswith("data:"))
        return json.loads(next(lines).removeprefix("data:"))


def assert_view_is_reached(read_current_view, expected):
    """Poll, because a server receives its view some time after it has started."""
    deadline = time.monotonic() + TIMEOUT_S
    while (view := read_current_view()) != expected and time.monotonic() < deadline:
        time.sleep(0.2)
    assert view.keys() == expected.keys(), sorted(view)
    for path, body in view.items():
        assert body == expected[path], f"{path} is {body}, not {expected[path]}"
