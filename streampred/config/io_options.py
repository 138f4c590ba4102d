"""The options of sources and outputs."""

from typing import Annotated

from msgspec import Struct

from streampred.config import value_types as types
from streampred.config.common import BOOLEAN, PATH, TEXT
from streampred.config.input_format import Timestamp
from streampred.config.option import HelpGroup, Option

DEFAULT_PORT = 8642


class SourceConfig(Struct, frozen=True, kw_only=True):
    """How a source is read. All of it may change on resume."""

    follow: Annotated[
        bool,
        Option(BOOLEAN, HelpGroup.LIVE, None, "Keep reading a file as it grows or is rotated."),
    ] = False
    speed: Annotated[
        str | float | None,
        Option(
            types.Speed(),
            HelpGroup.TIME,
            "N",
            "Seconds of event time per second: 1 is real time, and max is unpaced.",
        ),
    ] = None
    start: Annotated[
        Timestamp | None,
        Option(
            types.Timestamp(("earliest", "latest")),
            HelpGroup.LIVE,
            "WHERE",
            "The initial position in a Kafka topic: earliest (the default), latest or a time.",
            flag="--from",
        ),
    ] = None
    until_end: Annotated[
        bool, Option(BOOLEAN, HelpGroup.LIVE, None, "Stop at a Kafka topic's current end.")
    ] = False
    accept_gap: Annotated[
        bool,
        Option(
            BOOLEAN,
            HelpGroup.LIVE,
            None,
            "Resume although unread records were deleted; the gap is not scored.",
        ),
    ] = False
    client_properties: Annotated[
        str | None,
        Option(
            PATH,
            HelpGroup.LIVE,
            "PATH",
            "A properties file with a broker's TLS settings and credentials.",
        ),
    ] = None
    rejects: Annotated[
        str | None,
        Option(
            PATH, HelpGroup.INPUT, "PATH", "Write invalid rows to this file instead of stopping."
        ),
    ] = None


class OutputConfig(Struct, frozen=True, kw_only=True):
    """Where results are written or served, and which rows."""

    to: Annotated[
        str,
        Option(
            PATH,
            HelpGroup.OUTPUT,
            "SINK",
            "A .csv, .tsv, .jsonl or .parquet path, a broker URL, or - for stdout.",
        ),
    ] = "-"
    json: Annotated[
        bool, Option(BOOLEAN, HelpGroup.OUTPUT, None, "Write one JSON object per line.")
    ] = False
    top: Annotated[
        int | None,
        Option(
            types.Integer(0), HelpGroup.OUTPUT, "K", "Write only each forecast's K largest rows."
        ),
    ] = None
    min_links: Annotated[
        float,
        Option(
            types.Number(0),
            HelpGroup.OUTPUT,
            "X",
            "Omit rows whose links and probability are below X; 0 writes all.",
        ),
    ] = 0.01
    all_pairs: Annotated[
        bool,
        Option(
            BOOLEAN,
            HelpGroup.OUTPUT,
            None,
            "Write a row for every pair of known nodes, up to --max-candidates.",
        ),
    ] = False
    pack: Annotated[
        int, Option(types.Integer(1), HelpGroup.OUTPUT, "N", "JSON lines per broker record.")
    ] = 1
    communities: Annotated[
        str | None,
        Option(
            PATH,
            HelpGroup.OUTPUT,
            "SINK",
            "With --model community: write each window's communities here.",
        ),
    ] = None
    between: Annotated[
        str | None,
        Option(
            PATH,
            HelpGroup.OUTPUT,
            "SINK",
            "With --model community: write the forecast links between communities here.",
        ),
    ] = None
    alerts: Annotated[
        str | None,
        Option(
            PATH,
            HelpGroup.ALERTS,
            "SINK",
            "Raise alerts, and write them to a path, a broker URL, an http(s) webhook or -.",
        ),
    ] = None
    report: Annotated[
        str | None,
        Option(PATH, HelpGroup.OUTPUT, "HTML", "Also write a self-contained HTML report."),
    ] = None
    serve: Annotated[
        str | None,
        Option(
            TEXT,
            HelpGroup.OUTPUT,
            "[HOST:PORT]",
            f"Serve a dashboard and an HTTP API, by default on 127.0.0.1:{DEFAULT_PORT}.",
        ),
    ] = None
    token: Annotated[
        str | None,
        Option(
            TEXT,
            HelpGroup.OUTPUT,
            "TEXT",
            "The server's access token. It is safer to set STREAMPRED_TOKEN.",
            environment_variable="STREAMPRED_TOKEN",
        ),
    ] = None
