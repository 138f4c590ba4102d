"""The HTTP source in a run of this process, with scripted requests instead of a server."""

import itertools
import json
import os
import shutil
from collections import deque
from datetime import UTC
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streampred.api.erasure import erase_nodes
from streampred.api.factory import create_http_source
from streampred.api.run import run_stream
from streampred.checkpoint.directory import CheckpointDirectory
from streampred.config import COMMAND_OPTIONS, InputFormatConfig, load_config
from streampred.data import position_log
from streampred.event_time.rejection import TOO_FAR_AHEAD
from streampred.protocols.requests import MAX_BODY_ROWS, LinkRequest
from streampred.runner.shutdown import ShutdownHandler
from streampred_connectors.decoding.records import RecordDecoder
from streampred_connectors.http_input import receipts
from streampred_connectors.http_input.body import convert_arrays
from streampred_connectors.http_input.line_decoder import RecordLineDecoder

START = 1_704_067_200
TRIPLES = [[START + n, f"u{n}", f"v{n}"] for n in range(3)]
OBJECTS = [dict(zip("tuv", triple, strict=True)) for triple in TRIPLES]
KEYED_AND_UNKEYED = pytest.mark.parametrize("options", [{}, {"key": "site"}], ids=["one", "keyed"])


class Reply(NamedTuple):
    status_code: int
    content: dict
    is_replayed: bool

    @property
    def rejected_indices(self):
        return [row["index"] for row in self.content["rejected"]]


class ScriptedChannel:
    """Sends each group of requests at once, when all earlier requests have a reply."""

    def __init__(self, groups, on_reply):
        self.shutdown, self.replies = ShutdownHandler(), {}
        self._groups, self._requests, self._on_reply = deque(groups), deque(), on_reply
        self._request_count = 0

    def has_request(self, timeout_s=0):
        if timeout_s and not self._requests and len(self.replies) == self._request_count:
            self.shutdown.is_requested = not self._groups
            self._requests += self._groups.popleft() if self._groups else ()
        return bool(self._requests)

    def receive_request(self):
        self._request_count += 1
        return self._requests.popleft()._replace(request_id=self._request_count)

    def send_reply(self, reply):
        assert reply.request_id not in self.replies
        content = json.loads(reply.body)
        self.replies[reply.request_id] = Reply(reply.status_code, content, reply.is_replayed)
        self._on_reply()


def create_request(body, key=None, is_json_lines=False):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return LinkRequest(0, body, is_json_lines, key)


def generate_rows(row_count, start=START):
    return [{"t": start + n, "u": f"u{n}", "v": f"v{n}", "site": "lyon"} for n in range(row_count)]


def to_json_lines(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


def run_requests(*groups, on_reply=lambda: None, **options):
    """Return the replies and the run's statistics. A group is a request or a list of them."""
    options = {"window": "1h", "model": "persistence", "to": None} | options
    config = load_config(options, COMMAND_OPTIONS["serve"])
    channel = ScriptedChannel([g if isinstance(g, list) else [g] for g in groups], on_reply)
    source = create_http_source(channel, config)
    stats = run_stream([], config, source=source, shutdown=channel.shutdown)
    return [reply for _, reply in sorted(channel.replies.items())], stats


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.mark.parametrize("row_count", [3, 300])  # which take different paths in the decoder
def test_every_body_format_gives_the_same_forecast(row_count, tmp_path):
    objects = [{"t": START + 2000 * n, "u": f"é{n % 5}", "v": n % 7} for n in range(row_count)]
    arrays = [list(row.values()) for row in objects]
    forecasts = set()
    for index, body in enumerate(
        [
            objects,
            arrays,
            objects[:1] + arrays[1:],
            {"links": objects},
            {"sender": "test", "links": arrays},
            json.dumps(objects, indent=2).encode(),
            to_json_lines(objects),
            to_json_lines(arrays).replace(b"\n", b"\r\n\r\n"),
            to_json_lines(objects).replace(b"\n", b""),  # as `curl -d @file` sends it
            b"\xef\xbb\xbf" + to_json_lines(objects).rstrip(),
            [row | {"load": float("nan")} for row in objects],
        ]
    ):
        later_rows = generate_rows(20, objects[-1]["t"] + 3600)
        requests = map(create_request, [body, later_rows])
        [reply, _], _ = run_requests(*requests, to=str(path := tmp_path / f"{index}.csv"))
        assert reply.content == {"accepted": row_count, "ignored": 0, "rejected": []}, index
        forecasts.add(path.read_text())
    [forecast] = forecasts
    assert "é0" in forecast


@pytest.mark.parametrize(
    ("body", "expected_count"),
    [(OBJECTS[0], 1), (TRIPLES[0], 1), (OBJECTS[0] | {"links": [1, 2]}, 1), ([], 0)],
)
def test_body_may_have_one_row_or_none(body, expected_count):
    [reply], _ = run_requests(create_request(body))
    assert reply.content == {"accepted": expected_count, "ignored": 0, "rejected": []}


@pytest.mark.parametrize("node_id", ["a,b]", 'a",', "a\\", "[{", ["a", "b"], {"a": 1}])
def test_array_converts_to_the_same_object(node_id):
    names, rows = dict(zip("tuv", "xyz", strict=True)), [[1, node_id, 2], [3, 4, node_id]]
    text, _ = convert_arrays(to_json_lines(rows), 2, "tuv", names)
    objects = list(map(json.loads, text.splitlines()))
    assert objects == [dict(zip("xyz", row, strict=True)) for row in rows]
    for row in ([1, node_id], [1, 2, 3, node_id]):
        assert list(convert_arrays(to_json_lines([*rows, row]), 3, "tuv", names)[1]) == [2]


@pytest.mark.parametrize("encode", [lambda rows: rows, to_json_lines])
def test_rejected_rows_are_listed_by_index_and_saved(encode, tmp_path):
    rows = generate_rows(200)
    invalid_rows = {0: {"t": START}, 7: [START, "a"], 8: None, 199: rows[199] | {"t": "secret"}}
    for index, row in (invalid_rows | {50: [START, "a", "a"]}).items():
        rows[index] = row
    path = tmp_path / "rejects.jsonl"
    requests = create_request(TRIPLES), create_request(encode(rows))
    [_, reply], stats = run_requests(list(requests), rejects=str(path))
    assert reply.rejected_indices == list(invalid_rows)
    assert (reply.content["accepted"], reply.content["ignored"]) == (195, 1)
    assert "secret" not in str(reply)
    assert (stats.link_count, stats.rejected_count) == (198, 4)
    assert [json.loads(json.loads(line)["record"]) for line in path.read_text().splitlines()] == [
        *invalid_rows.values()
    ]


@pytest.mark.parametrize("is_json_lines", [False, True])
def test_malformed_line_does_not_affect_the_other_lines(is_json_lines):
    body = b"{oops\n" + to_json_lines(OBJECTS) + b'\n{"t": 1, "u": "\xff", "v": 2}\n[1, 2'
    [reply], _ = run_requests(create_request(body, is_json_lines=is_json_lines))
    assert (reply.content["accepted"], reply.rejected_indices) == (3, [0, 4, 5])


@pytest.mark.parametrize(
    ("body", "expected_status"),
    [
        (b"", 400),
        (b"42", 400),
        (b"t=1&u=a&v=b", 400),
        (json.dumps(OBJECTS).encode()[:-5], 400),
        (b"[\n" + to_json_lines(OBJECTS).replace(b"\n", b",\n", 2), 400),
        (b"[" * 100_000 + b"]" * 99_999, 400),
        (b"{}\n" * (MAX_BODY_ROWS + 1), 413),
        (b"x\n" * (MAX_BODY_ROWS + 1), 413),
        ([0] * (MAX_BODY_ROWS + 1), 413),
    ],
    ids=range(9),
)
def test_refused_body_counts_nothing_and_does_not_use_its_key(body, expected_status):
    replies, stats = run_requests(create_request(body, "key"), create_request(OBJECTS, "key"))
    assert [reply.status_code for reply in replies] == [expected_status, 200]
    assert (stats.link_count, stats.rejected_count) == (3, 0)


def test_decoder_failure_refuses_only_its_request(monkeypatch, caplog):
    def decode_lines(self, text, *arguments, decode=RecordLineDecoder.decode_lines):
        return int(text) if b"secret" in text else decode(self, text, *arguments)

    monkeypatch.setattr(RecordLineDecoder, "decode_lines", decode_lines)
    replies, _ = run_requests([create_request([1, "secret", "a"]), create_request(OBJECTS)])
    assert [reply.status_code for reply in replies] == [400, 200]
    assert "ValueError" in caplog.text
    assert "secret" not in caplog.text


def test_requests_without_links_neither_fix_the_fields_nor_stop_the_run(state):
    invalid_rows = [{"timestamp": "never", "user": "a", "item": "b"}] * 100
    rows = [{"time": START + n, "src": f"u{n}", "dst": "hub"} for n in range(60)]
    run_requests(create_request(invalid_rows), state=state)
    bodies = invalid_rows, rows[:2], invalid_rows, rows[2:], TRIPLES, OBJECTS
    replies, _ = run_requests(*map(create_request, bodies), state=state)
    assert [reply.content["accepted"] for reply in replies] == [0, 2, 0, 58, 3, 0]


def test_input_options_apply_to_nested_objects_and_to_arrays():
    options = {"time": "at.s", "source": "from.ip", "target": "to", "count": "n"}
    rows = [{"at": {"s": START + n}, "from": {"ip": "a"}, "to": f"v{n}", "n": 2} for n in range(3)]
    request = create_request([*rows, [START + 3, "a", "b", 5]])
    [reply], stats = run_requests(request, where="\"to\" != 'v1'", **options)
    assert reply.content == {"accepted": 3, "ignored": 1, "rejected": []}
    assert stats.link_count == 9
    [reply], _ = run_requests(create_request([["a", "?", "b", START]]), columns="u,_,v,t")
    assert reply.content["accepted"] == 1


def test_reply_follows_one_sync_for_all_waiting_requests(state, monkeypatch):
    events = []
    for name in ("append_entry", "sync_journal"):
        method = getattr(CheckpointDirectory, name)
        monkeypatch.setattr(
            CheckpointDirectory,
            name,
            lambda *arguments, method=method: (method(*arguments), events.append(method.__name__)),
        )
    requests = [create_request(OBJECTS, key) for key in "abc"]
    run_requests(requests, state=state, on_reply=lambda: events.append("reply"))
    index = events.index("reply")
    assert events[index - 2 : index + 3] == ["append_entry", "sync_journal", *["reply"] * 3]


def test_failed_sync_is_not_acknowledged(state, monkeypatch):
    config = load_config({"window": "1h", "to": None, "state": state}, COMMAND_OPTIONS["serve"])
    channel = ScriptedChannel([[create_request(OBJECTS)]], lambda: None)
    source, sync_file = create_http_source(channel, config), os.fsync
    monkeypatch.setattr(
        os, "fsync", lambda fd: sync_file(10**6 if source.has_unacknowledged else fd)
    )
    with pytest.raises(OSError, match="Bad file descriptor"):
        run_stream([], config, source=source, shutdown=channel.shutdown)
    assert channel.replies[1].status_code == 500


@KEYED_AND_UNKEYED
def test_retry_gets_the_same_reply_and_counts_once(options, state, tmp_path):
    rows = generate_rows(30)
    rows[3]["u"], rows[10]["t"] = None, START + 10**8
    request, conflict = create_request(rows, "key"), create_request(rows[:5], "key")
    crashed_state, reply_numbers = tmp_path / "crashed", itertools.count(1)

    def copy_state():
        if next(reply_numbers) == 2:  # the conflict is refused first
            shutil.copytree(state, crashed_state)  # as a crash right after the reply leaves it

    groups = [request, request, conflict], request
    replies, stats = run_requests(*groups, on_reply=copy_state, state=state, **options)
    first = replies[0]
    assert (first.content["accepted"], first.rejected_indices) == (28, [3, 10])
    assert first.content["rejected"][1]["reason"] == TOO_FAR_AHEAD
    assert replies[1] == replies[3] == first._replace(is_replayed=True) != first
    assert (replies[2].status_code, stats.link_count) == (422, 28)
    for directory in (state, crashed_state):
        [retry, refusal], stats = run_requests(request, conflict, state=directory, **options)
        assert (retry, refusal.status_code, stats.link_count) == (replies[1], 422, 28)


def test_key_beyond_max_keys_is_listed_as_rejected():
    rows = generate_rows(5)
    [reply], _ = run_requests(
        create_request([*rows, rows[4] | {"site": "oslo"}]), key="site", max_keys=1
    )
    assert reply.rejected_indices == [5]


@KEYED_AND_UNKEYED
def test_forget_keeps_the_keys_and_leaves_no_node_id(options, state):
    rows = [row | {"u": "annabel"} for row in generate_rows(5)]
    request = create_request([*rows, {"t": "annabel", "u": "annabel", "v": 1}], "annabel-1")
    [reply], _ = run_requests(request, state=state, **options)
    assert erase_nodes(str(state), ["annabel"], None) == 1
    assert not any(b"annabel" in path.read_bytes() for path in state.iterdir())
    assert run_requests(request, state=state, **options)[0] == [reply._replace(is_replayed=True)]


def test_keys_are_bounded_and_journal_entries_do_not_grow(state, monkeypatch):
    for module in (position_log, receipts):
        monkeypatch.setattr(module, "MAX_LOG_LINES", 50)
    monkeypatch.setattr(position_log, "_PAGE_CHARACTERS", 200)
    positions, append_entry = [], CheckpointDirectory.append_entry

    def record_entry(directory, entry):
        positions.append(getattr(entry, "position", None))
        append_entry(directory, entry)

    monkeypatch.setattr(CheckpointDirectory, "append_entry", record_entry)
    requests = [create_request(OBJECTS, f"key-{index}") for index in range(100)]
    run_requests(*requests, state=state)
    assert [len(position_log.read_log_lines(p)) for p in positions if p] == [1] * 100
    saved_position = CheckpointDirectory(state).read_checkpoint()["input"]["positions"]["http"]
    assert 50 <= len(position_log.read_log_lines(saved_position)) < 65
    replies, _ = run_requests(requests[50], requests[99], requests[49], state=state)
    assert [reply.is_replayed for reply in replies] == [True, True, False]


def test_state_from_a_file_continues_without_a_gap(state, run_command, write_file):
    rows = generate_rows(8000)
    options = "--window", "10m", "--model", "persistence", "--to", "out.csv"
    run_command(
        "run", write_file(to_json_lines(rows[:4000]), "a.jsonl"), *options, "--state", state
    )
    _, stats = run_requests(create_request(rows[4000:]), state=state, window="10m")
    assert (stats.link_count, stats.window_count) == (8000, 12)


@pytest.mark.parametrize(
    "options", [{}, {"bipartite": True}, {"keeps_self_loops": True}, {"missing": "a"}], ids=str
)
def test_lines_are_decoded_as_records_are(options):
    config = InputFormatConfig(**options)
    line_decoder, record_decoder = RecordLineDecoder(config, UTC), RecordDecoder(config, UTC)
    ids = "a", "7", 7, "", None, " a", "é", "Ann <A@b.org>", 'a"', "x" * 5000, 1.5, True
    for time, other_id, node_id in [
        *itertools.product([START], ["a", 7], ids),
        *((time, "b", "c") for time in (START + 0.5, "2024-01-01T00:00:00Z", "never", None)),
    ]:
        rows = [{"t": time, "u": other_id, "v": f"v{n}"} for n in range(150)]
        rows += [{"t": time, "u": node_id, "v": "a"}]
        text = to_json_lines(rows)
        results = [
            {
                "columns": (links.t_us, links.u, links.v, links.positions),
                "ids": links.build_names().decode_keys(links.u).to_list(),
                "others": (links.style, links.self_loops, rejects),
            }
            for links, _, rejects, _ in (
                line_decoder.decode_lines(text, len(rows), 5),
                record_decoder.decode_records(text.splitlines(), range(5, 5 + len(rows))),
            )
        ]
        np.testing.assert_equal(*results)


_SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(st.characters(), max_size=5),
    st.sampled_from([START, 1000 * START, 2**63, 20240131, "2024-01-01T00:00:01Z", "0001-01-01"]),
    st.sampled_from(["9999-12-31T23:59:59+14:00", "a;b", "[1]", "\0", "\ud800", "x" * 5000]),
)
_VALUES = _SCALARS | st.lists(_SCALARS, max_size=2) | st.dictionaries(st.just("a"), _SCALARS)
_ROWS = st.one_of(
    st.fixed_dictionaries({"t": _SCALARS, "u": _VALUES, "v": st.just("b"), "site": _SCALARS}),
    st.fixed_dictionaries({"time": _SCALARS, "user": _SCALARS, "item": _SCALARS}),
    st.tuples(_SCALARS, st.just("a"), _SCALARS),
    _VALUES,
)


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.lists(_ROWS, min_size=1, max_size=6), st.sampled_from([1, 40])), max_size=5
    ),
    st.sampled_from([{}, {"key": "site"}]),
)
def test_every_row_of_any_request_is_accounted_for(bodies, options):
    bodies = [[{}, *rows * repeat_count] for rows, repeat_count in bodies]
    replies, _ = run_requests(*map(create_request, bodies), **options)
    for rows, reply in zip(bodies, replies, strict=True):
        assert reply.status_code == 200, reply
        counts = reply.content["accepted"], reply.content["ignored"], len(reply.rejected_indices)
        assert min(counts) >= 0
        assert sum(counts) == len(rows)
