"""For each option of the schema: a value, an input on which it matters, and its expected effect."""

import io
import json
import random
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

import distributed
import xlsxwriter
from sklearn.naive_bayes import GaussianNB

from streampred.alerts import AlertDetector
from streampred.ranking import RankingModel
from streampred.runner.idle_detector import IdleDetector
from streampred.web.server_process import Server
from streampred_connectors.files.follow import FollowedFileSource
from streampred_connectors.kafka.sink import KafkaSink
from streampred_connectors.kafka.source import KafkaSource

HOUR, DAY = 3600, 86400
START = 1_704_067_200  # 1 January 2024
DAY_COUNT, NODE_COUNT, GROUP_COUNT = 7, 16, 4
FIRST_DAY_LINK_COUNT = 14
KAFKA_URL = "kafka://127.0.0.1:9092/links"  # never contacted: the constructors are intercepted


def _generate_links(first_day_link_count):
    """Return sorted (t, u, v) between 08:00 and 17:00, mostly within groups.

    The last group's nodes are absent from the third to the fifth day.
    """
    generator, links = random.Random(1), []
    for day in range(DAY_COUNT):
        nodes = [n for n in range(NODE_COUNT) if n % GROUP_COUNT or not 2 <= day <= 4]
        for minute in sorted(generator.sample(range(8 * 60, 17 * 60), first_day_link_count + day)):
            u = generator.choice(nodes)
            within_group = generator.random() < 0.85
            peers = [v for v in nodes if v != u and ((v - u) % GROUP_COUNT == 0) == within_group]
            v = generator.choices(peers, [0.25**rank for rank in range(len(peers))])[0]
            links.append((START + day * DAY + minute * 60, f"n{u}", f"n{v}"))
    return links


LINKS = _generate_links(FIRST_DAY_LINK_COUNT)
_FIRST_DAY, _LATER_DAYS = LINKS[:FIRST_DAY_LINK_COUNT], LINKS[FIRST_DAY_LINK_COUNT:]


def format_links(header="t,u,v", format_row=lambda *link: link, links=LINKS, separator=","):
    """Return CSV text with a last column `site`, which only keyed entry points read."""
    rows = [[*header.split(","), "site"], *([*format_row(*link), "east"] for link in links)]
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def _format_dates(pattern):
    return format_links(
        format_row=lambda t, u, v: (datetime.fromtimestamp(t, UTC).strftime(pattern), u, v)
    )


def _create_workbook(texts_by_sheet):
    with xlsxwriter.Workbook(content := io.BytesIO(), {"in_memory": True}) as workbook:
        for name, text in texts_by_sheet.items():
            sheet = workbook.add_worksheet(name)
            for index, line in enumerate(text.splitlines()):
                sheet.write_row(index, 0, line.split(","))
    return content.getvalue()


TEXT = format_links()
_DENSE_TEXT = format_links(links=_generate_links(45))
_ISO_TEXT, _NAIVE_TEXT = _format_dates("%Y-%m-%dT%H:%M:%SZ"), _format_dates("%Y-%m-%dT%H:%M:%S")
_TWO_KEY_TEXT = TEXT + format_links(links=LINKS[-20:]).replace("east", "west").partition("\n")[2]
FILES = {
    "groups.csv": "".join(f"n{n},g{n % GROUP_COUNT}\n" for n in range(NODE_COUNT)),
    "other_groups.csv": "".join(f"n{n},g{n % 3}\n" for n in range(NODE_COUNT)),
    "more.csv": format_links(links=LINKS[::2]),
    "queries.csv": format_links(links=[(t + 1, u, v) for t, u, v in LINKS[::9]]),
    "calendar.csv": "date,day_type\n2024-01-03,holiday\n2024-01-08,holiday\n",
    "predictions.csv": f"start,u,v,links\n{START + 2 * DAY},n1,n5,2\n",
    "client.properties": "client.id=tester\n",
}


def assert_differs(result, baseline):
    assert result.error is None, result.error
    assert result != baseline


def assert_unchanged(result, baseline):
    assert result.error is None, result.error
    assert result == baseline


class Case(NamedTuple):
    """The entry point is called with the option set to `value`, and again without it.

    `check` receives both results. If `reference` is given, the first result must also equal the
    result for that input without the option. `context` holds other options for all of these calls;
    those that the entry point does not accept are omitted.
    """

    value: object  # or a function that creates it
    context: Mapping = frozendict()
    check: Callable = assert_differs
    text: str | bytes = TEXT
    reference: str | None = None
    sources: tuple[str, ...] = ("links.csv",)
    intercept: tuple | None = None  # see `call_entry_point`
    needs_baseline_success: bool = True


def _expect_windows(predicate):
    """Check that the result differs, and that each forecast window satisfies `predicate`."""

    def check_results(result, baseline):
        assert_differs(result, baseline)
        assert all(predicate(start, end) for start, end in result.windows)

    return check_results


def _expect_error(message):
    def check_results(result, baseline):
        assert message in (result.error or "")
        assert message not in (baseline.error or "")

    return check_results


def _expect_file(prefix, content):
    """Check that a file whose path starts with `prefix` was written, and contains `content`."""

    def check_results(result, baseline):
        assert result.error is None, result.error
        assert not baseline.files
        assert any(
            content in data for path, data in result.files.items() if path.startswith(prefix)
        )

    return check_results


def _expect_argument(predicate):
    """Check that an intercepted argument satisfies `predicate` only with the option."""

    def check_results(result, baseline):
        assert any(map(predicate, result.intercepted or ())), result
        assert not any(map(predicate, baseline.intercepted or ()))

    return check_results


def _expect_success_only_with_option(result, baseline):
    assert result.error is None, result.error
    assert "--repeated-hour" in baseline.error


def _expect_filtered_count(result, baseline):
    assert f", {len(LINKS[1::2])} filtered" in result.value[1]
    assert result.value[0] != baseline.value[0]


def _expect_fewer_lines(result, baseline):
    lines, all_lines = (set(each.value[0].splitlines()) for each in (result, baseline))
    assert len(lines) > 1
    assert lines < all_lines


def _expect_header(header):
    def check_results(result, baseline):
        assert_differs(result, baseline)
        assert result.value[0].startswith(f"{header}\n")

    return check_results


def _expect_every_pair(result, baseline):
    assert_differs(result, baseline)
    last_start = f"\n{result.windows[-1][0]},"
    assert result.value[0].count(last_start) == NODE_COUNT * (NODE_COUNT - 1) // 2


def _expect_json_lines(result, baseline):
    assert_differs(result, baseline)
    assert all(isinstance(json.loads(line), dict) for line in result.value[0].splitlines())


def _expect_node_ids_in_report(result, baseline):
    assert '"n1"' in result.reports[0].to_html()
    assert '"n1"' not in baseline.reports[0].to_html()


def _define_format_case(value, text, reference=TEXT, **context):
    """Without the option, `text` is rejected or is read differently from `reference`."""
    return Case(value, context, text=text, reference=reference, needs_baseline_success=False)


def _define_intercept_case(value, target, predicate, context=None, sources=("links.csv",)):
    check = _expect_argument(predicate)
    return Case(value, context or {}, check, sources=sources, intercept=target)


def _define_kafka_source_case(value, predicate):
    return _define_intercept_case(value, (KafkaSource, "__init__"), predicate, sources=(KAFKA_URL,))


def _define_kafka_sink_case(value, predicate):
    return _define_intercept_case(value, (KafkaSink, "__init__"), predicate, {"to": KAFKA_URL})


def _define_server_case(value, predicate, **context):
    def is_match(argument):
        return hasattr(argument, "port") and predicate(argument)

    return _define_intercept_case(value, (Server, "__init__"), is_match, context)


def _has_client_id(argument):
    return getattr(argument, "properties", None) == {"client.id": "tester"}


def _is_ranking_model(argument):
    return isinstance(argument, RankingModel)


def _is_true(argument):
    return argument is True


_LINEAR, _CLASSES = (
    {"model": "linear", "metrics": "cn,pae"},
    {"model": "classes", "metrics": "cn,pae"},
)
_COMMUNITY = {"model": "community", "groups": "groups.csv"}
_ADAPTIVE, _KEYED = {"model": "adaptive"}, {"key": "site"}
_STDIN = ("-",)
_RANKING_COMMANDS = ("recommend command", "rank command")
_ANOMALY_ENTRY_POINTS = ("score_anomalies", "anomalies command")
_LATE_TEXT = format_links(
    links=[*_FIRST_DAY[:-1], *_LATER_DAYS[:8], _FIRST_DAY[-1], *_LATER_DAYS[8:]]
)
_SIZED_TEXT = format_links("t,u,v,size", lambda *link: (*link, 9 if link in LINKS[::2] else 100))
_INVALID_TEXT = TEXT + "never,n1,n2,east\n"

# By "section.name". A tuple of entry point names after the name overrides the case for those.
CASES = {
    "stream.window": Case("2d", check=_expect_windows(lambda start, end: end - start == 2 * DAY)),
    "stream.step": Case("6h", check=_expect_windows(lambda start, _: start % (6 * HOUR) == 0)),
    "stream.observe": Case("2d"),
    "stream.lead": Case("12h", check=_expect_windows(lambda start, _: start % DAY == 12 * HOUR)),
    "stream.horizon": Case("3d"),
    "stream.holidays": Case("US", _ADAPTIVE),  # the first day is one
    "stream.origin": Case(
        12 * HOUR, check=_expect_windows(lambda start, _: start % DAY == 12 * HOUR)
    ),
    "stream.timezone": Case(
        "Asia/Tokyo", check=_expect_windows(lambda start, _: start % DAY == 15 * HOUR)
    ),
    ("stream.timezone", "inspect", "inspect command"): Case("Asia/Tokyo", text=_NAIVE_TEXT),
    ("stream.timezone", "replay command"): Case("Asia/Tokyo", text=_ISO_TEXT),
    ("stream.timezone", *_RANKING_COMMANDS): Case("Asia/Tokyo", {"freeze_at": "2024-01-03T14:00"}),
    "stream.directed": Case(True),
    ("stream.directed", "replay command"): Case(
        True, {"dedupe": True}, text=format_links(links=[*LINKS, *((t, v, u) for t, u, v in LINKS)])
    ),
    "stream.self_loops": Case(
        "keep", text=format_links(links=sorted([*LINKS, *((t, u, u) for t, u, _ in LINKS)]))
    ),
    "stream.rank": _define_intercept_case(True, (RankingModel, "__init__"), _is_ranking_model),
    "stream.seed": Case(7, {"model": "adaptive", "balanced": True}),
    ("stream.seed", "experiment", "experiment command"): Case(7, {"model": "classes"}),
    "model.model": Case("ewma"),
    ("model.model", "experiment", "experiment command"): Case("linear"),
    "model.metrics": Case("cn,pae", {"model": "linear"}),
    "model.class_threshold": Case(1, _CLASSES),
    # After a few days of this steady stream, the learned total repeats the previous day's too.
    "model.total": Case("learned", _LINEAR | {"at": "2024-01-02"}, text=_DENSE_TEXT),
    ("model.total", "experiment", "experiment command"): Case(
        "learned",
        _LINEAR | {"start": "2024-01-04"},  # so that a Saturday is predicted
    ),
    "model.detector": Case("louvain", _CLASSES),
    ("model.detector", "study_communities", "communities command"): Case(
        "demon", {"groups": None}, text=_DENSE_TEXT
    ),
    "model.groups": Case("other_groups.csv", _CLASSES),
    "model.forecaster": Case("lv", _COMMUNITY),
    "model.features": Case("counts", _COMMUNITY),
    "model.classifier": Case(GaussianNB, _COMMUNITY),
    "model.expire": Case(1, _COMMUNITY),
    "runtime.exclude": Case([f"{START + DAY}..{START + 4 * DAY}"], _LINEAR),
    "runtime.calendar": Case("calendar.csv", _ADAPTIVE),
    "runtime.score_from": Case(START + 4 * DAY),
    # These return a forecast and no scores.
    ("runtime.score_from", "predict", "predict_keys", "predict command"): Case(
        START + 4 * DAY, _LINEAR, check=assert_unchanged
    ),
    "runtime.freeze_at": Case(START + 2 * DAY, _LINEAR),
    "runtime.max_candidates": Case(0, _LINEAR),
    "runtime.max_windows": Case(1, check=_expect_error("and the limit is 1:")),
    "runtime.lateness": Case("1d", text=_LATE_TEXT, reference=TEXT, sources=_STDIN),
    # These sort their input, so no link is late.
    ("runtime.lateness", "predict", "predict_keys", "backtest", "sweep", "compare_models"): Case(
        "1d", text=_LATE_TEXT, check=assert_unchanged
    ),
    "runtime.retain": Case("1d", {"model": "ewma"}),
    "runtime.idle": _define_intercept_case(
        "7s", (IdleDetector, "__init__"), lambda value: value == 7_000_000
    ),
    "runtime.max_jump": Case(
        "1d",
        text=format_links(links=[*LINKS[:5], (START + 6 * DAY, "n1", "n2"), *LINKS[5:]]),
        sources=_STDIN,
    ),
    "runtime.timezones": Case(
        {"east": "Asia/Tokyo"}, _KEYED, _expect_windows(lambda start, _: start % DAY == 15 * HOUR)
    ),
    "runtime.max_keys": Case(1, _KEYED, _expect_error("at least 2 keys"), _TWO_KEY_TEXT),
    "runtime.retire": Case(
        "1d", _KEYED | {"model": "ewma"}, text=format_links(links=[*_FIRST_DAY, *LINKS[-20:]])
    ),
    "runtime.workers": _define_intercept_case(
        3, (distributed, "LocalCluster"), lambda value: value == 3, _KEYED
    ),
    "runtime.scheduler": _define_intercept_case(
        "tcp://127.0.0.1:8786",
        (distributed, "Client"),
        lambda value: value == "tcp://127.0.0.1:8786",
        _KEYED,
    ),
    "runtime.alert_rate": _define_intercept_case(
        "2/h", (AlertDetector, "__init__"), lambda value: value == 1800e6, {"alerts": "out.csv"}
    ),
    "runtime.accept_after": _define_intercept_case(
        "5h",
        (AlertDetector, "__init__"),
        lambda value: value == 5 * 3600e6,
        {"alerts": "out.csv", "alert_rate": "1/d"},
    ),
    "runtime.state": Case("state", check=_expect_file("state/checkpoint", b"")),
    ("runtime.state", "forget command"): Case("other_state"),
    ("model.model", "forget command"): Case(
        "support.own_models:OwnErasure", {"state": "own_state"}, needs_baseline_success=False
    ),
    "input_format.columns": _define_format_case(
        "v,u,t,_", format_links("t,u,v", lambda t, u, v: (v, u, t))
    ),
    "input_format.time": _define_format_case(
        "sent", format_links("t,u,v,sent", lambda t, u, v: (t + 12 * HOUR, u, v, t))
    ),
    # A shift of all times changes no recommendation.
    ("input_format.time", "recommend command"): _define_format_case(
        "sent", format_links("t,u,v,sent", lambda t, u, v: (t - t % DAY, u, v, t))
    ),
    "input_format.source": _define_format_case(
        "a", format_links("t,u,v,a", lambda t, u, v: (t, "x", v, u)), target="v"
    ),
    "input_format.target": _define_format_case(
        "b", format_links("t,u,v,b", lambda t, u, v: (t, u, "x", v)), source="u"
    ),
    "input_format.count": _define_format_case(
        "repeats",
        format_links("t,u,v,repeats", lambda *link: (*link, 2)),
        format_links(links=sorted(LINKS * 2)),
        features="counts",
    ),
    # The ranker trains on each row once, so repeated rows are no reference.
    ("input_format.count", *_RANKING_COMMANDS): Case(
        "repeats", text=format_links("t,u,v,repeats", lambda *link: (*link, 2))
    ),
    # A count and repeated rows can round a feature differently.
    ("input_format.count", "export_features", "features command"): Case(
        "repeats", text=format_links("t,u,v,repeats", lambda *link: (*link, 2))
    ),
    "input_format.where": _define_format_case(
        "size < 10",
        _SIZED_TEXT,
        format_links(links=LINKS[::2]),
    ),
    ("input_format.where", "run command"): Case(
        "size < 10", check=_expect_filtered_count, text=_SIZED_TEXT
    ),
    "input_format.split": _define_format_case(
        "+",
        format_links(format_row=lambda t, u, v: (t, u, f"{v}+hub")),
        format_links(links=[(t, u, node) for t, u, v in LINKS for node in (v, "hub")]),
    ),
    "input_format.missing": Case("n1"),
    ("input_format.missing", "rank command"): Case("n1", check=_expect_error("not a valid query")),
    "input_format.normalize_ids": _define_format_case(
        True, format_links(format_row=lambda t, u, v: (t, u.upper(), v))
    ),
    "input_format.repeated_hour": Case(
        "second",
        {"timezone": "America/Chicago"},
        _expect_success_only_with_option,
        _NAIVE_TEXT.replace("\n", "\n2023-11-05T01:30:00,n1,n2,east\n", 1),
        needs_baseline_success=False,
    ),
    "input_format.key": Case("site", text=_TWO_KEY_TEXT),
    ("input_format.key", "KeyedEngine", "predict_keys"): Case("u"),
    ("input_format.key", "forget command"): Case("west"),
    # These process one stream.
    (
        "input_format.key",
        *("Engine", "predict", "backtest", "measure", "experiment", "study_communities"),
        *("metrics command", "experiment command", "communities command", "compare_models"),
    ): Case("site", check=_expect_error("takes one stream")),
    "input_format.time_unit": _define_format_case(
        "m", format_links(format_row=lambda t, u, v: (t // 60, u, v))
    ),
    "input_format.time_format": _define_format_case(
        "dmy", _format_dates("%d/%m/%Y %H:%M"), _NAIVE_TEXT
    ),
    "input_format.epoch": _define_format_case(
        "2023-12-31T12:00:00Z",
        format_links(format_row=lambda t, u, v: (t - START + 12 * HOUR, u, v)),
        _ISO_TEXT,
    ),
    "input_format.decimal": _define_format_case(
        ".",
        format_links(
            format_row=lambda t, u, v: (f"{(t - START) // HOUR}.000", u, v), separator=";"
        ),
        format_links(format_row=lambda t, u, v: ((t - START) // HOUR, u, v)),
        time_unit="h",
        epoch="2024-01-01T00:00:00Z",
    ),
    "input_format.every": _define_format_case(
        "20s",
        format_links("start,end,u,v", lambda t, u, v: (t, t + 30, u, v)),
        format_links(links=[(t + offset, u, v) for t, u, v in LINKS for offset in (0, 20)]),
    ),
    "input_format.dedupe": _define_format_case(
        True, format_links(links=sorted(LINKS * 2)), features="counts"
    ),
    "input_format.keep_outliers": Case(
        True, text=format_links(links=[(0, "n1", "n2"), *LINKS]), needs_baseline_success=False
    ),
    "input_format.bipartite": _define_format_case(
        False,
        format_links("t,user,item", links=[*LINKS, (LINKS[-1][0], "n1", "n1")]),
        format_links(links=[*LINKS, (LINKS[-1][0], "n1", "n1")]),
    ),
    "input_format.encoding": _define_format_case(
        "cp1251",
        format_links("время,u,v").encode("cp1251"),
        format_links("время,u,v"),
        time="время",
    ),
    "input_format.sheet": _define_format_case(
        "second", _create_workbook({"first": format_links(links=LINKS[::2]), "second": TEXT})
    ),
    "source.follow": _define_intercept_case(
        True, (FollowedFileSource, "__init__"), lambda value: value == "links.csv"
    ),
    "source.speed": _define_intercept_case(1, (time, "sleep"), lambda value: value > 0),
    "source.start": _define_kafka_source_case("latest", lambda value: value == "latest"),
    "source.until_end": _define_kafka_source_case(True, _is_true),
    "source.accept_gap": _define_kafka_source_case(True, _is_true),
    "source.client_properties": _define_kafka_source_case("client.properties", _has_client_id),
    (
        "source.client_properties",
        *("predict command", "replay command", "simulate command", "anomalies command"),
    ): _define_kafka_sink_case("client.properties", _has_client_id),
    "source.rejects": Case(
        "rejects.csv",
        check=_expect_file("rejects.csv", b"never"),
        text=_INVALID_TEXT,
        needs_baseline_success=False,
    ),
    "output.to": Case("out.tsv", check=_expect_file("out.tsv", b"u\tv")),
    ("output.to", "recommend command"): Case("out.tsv", check=_expect_file("out.tsv", b"\trank")),
    "output.json": Case(True, check=_expect_json_lines),
    ("output.json", "inspect command"): Case(False),
    "output.top": Case(2, check=_expect_fewer_lines),
    "output.min_links": Case(2, check=_expect_fewer_lines),
    "output.all_pairs": Case(True, _ADAPTIVE, _expect_every_pair),
    "output.pack": _define_kafka_sink_case(50, lambda value: value == 50),
    "output.communities": Case("out.csv", _COMMUNITY, _expect_file("out.csv", b"community,node")),
    "output.between": Case("out.csv", _COMMUNITY, _expect_file("out.csv", b",g1,")),
    "output.alerts": Case("out.csv", check=_expect_file("out.csv", b"id,time,kind,")),
    "output.report": Case("out.html", check=_expect_file("out.html", b"links.csv")),
    "output.serve": _define_server_case("127.0.0.1:8001", lambda config: config.port == 8001),
    "output.token": _define_server_case(
        "secret", lambda config: config.token == "secret", serve="127.0.0.1:8001"
    ),
    "backtest.windows": Case(["1d", "2d"]),
    "backtest.models": Case(["persistence", "ewma"]),
    "backtest.details": Case(True, check=_expect_node_ids_in_report),
    "backtest.each": Case(True, sources=("links.csv", "more.csv")),
    "backtest.per_window": Case("out.csv", check=_expect_file("out.csv", b"f_score")),
    "compare.predictions": Case(["predictions.csv"]),
    "compare.confidence": Case(0.5),
    "compare.min_links": Case(2),
    "experiment.start": Case("2024-01-03"),
    "experiment.runs": Case(2, {"model": "adaptive"}),
    "experiment.true_total": Case(True),
    "experiment.mix": Case("cn,pae"),
    "experiment.correlations": Case(True),
    "communities.snapshots": Case(4, {"window": None}, needs_baseline_success=False),
    "communities.last": Case(4),
    "communities.balanced": Case(True),
    "communities.between": Case(True, text=_DENSE_TEXT),
    "communities.baselines": Case(True),
    "communities.to": Case("out.csv", check=_expect_file("out.csv", b"probability")),
    "metrics.start": Case("2024-01-03"),
    "metrics.end": Case("2024-01-03"),
    "predict.at": Case(
        START + 3 * DAY, check=_expect_windows(lambda start, _: start == START + 3 * DAY)
    ),
    "predict.aggregate": Case(
        "source", _ADAPTIVE, _expect_header("start,end,u,v,expected,lower,upper")
    ),
    "predict.level": Case(0.5, _ADAPTIVE | {"aggregate": "source"}),
    "predict.samples": Case(3, _ADAPTIVE, _expect_header("sample,t,u,v")),
    "ranking.queries": Case("more.csv"),
    "ranking.protocol": Case("tgb", {"queries": None}, needs_baseline_success=False),
    "ranking.node": Case(["n1", "n2"], check=_expect_fewer_lines),
    "ranking.direction": Case("in", {"directed": True}),
    "ranking.new_only": Case(True),
    "ranking.exclude_nodes": Case(["n1"]),
    "anomalies.max_pairs": Case(4),
    ("stream.self_loops", *_ANOMALY_ENTRY_POINTS): Case(
        "drop", text=format_links(links=[*LINKS, (LINKS[-1][0], "n1", "n1")])
    ),
    ("input_format.count", *_ANOMALY_ENTRY_POINTS): Case(
        "repeats", text=format_links("t,u,v,repeats", lambda *link: (*link, 2))
    ),
    "simulate.nodes": Case(16),
    "simulate.days": Case(3),
    "simulate.group_size": Case(6),
    "simulate.encounters": Case(5.5),
    "simulate.turnover": Case(0.5),
}
# These options apply to the queries too, so those must be in the format of the links.
CASES |= {
    (name, "rank command"): CASES[name]._replace(
        context=CASES[name].context | {"queries": "links.csv"}
    )
    for name in ("input_format.time_unit", "input_format.epoch", "input_format.decimal")
}


def find_case(entry_point_name, option):
    """Return the case of `option` for the named entry point, or None."""
    option_id = f"{option.section}.{option.name}"
    overrides = (
        case
        for key, case in CASES.items()
        if isinstance(key, tuple) and key[0] == option_id and entry_point_name in key[1:]
    )
    return next(overrides, CASES.get(option_id))
