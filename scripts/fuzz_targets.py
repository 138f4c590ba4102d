"""The entry points and the seed inputs of `fuzz.py`."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, tzinfo
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from streampred.config import InputFormatConfig, value_types
from streampred.config.option import get_section_options
from streampred.errors import InputError
from streampred.times import find_zone
from streampred_connectors.address import Address
from streampred_connectors.bounded_input import BoundedInput
from streampred_connectors.decoding.records import RecordDecoder
from streampred_connectors.files.delimited import TextTableReader
from streampred_connectors.files.groups import read_groups
from streampred_connectors.files.lines import LineDecoder
from streampred_connectors.files.number_formats import apply_id_format
from streampred_connectors.kafka.security import translate_properties

# The `content` of a file, and options by name. Each character of a value stands for one byte.
type Case = dict[str, str]

_FORMAT_OPTIONS = get_section_options("input_format", InputFormatConfig)
_MAX_BATCH_COUNT = 8  # a short interval file can validly expand to billions of links


class Target(NamedTuple):
    run_case: Callable[[Case, Path], None]  # the path is that of a scratch file
    seeds: list[Case]
    extra_values: dict[str, list[str]]  # further seeds for single fields

    def collect_field_values(self) -> dict[str, list[str]]:
        values_by_name = {name: list(values) for name, values in self.extra_values.items()}
        for name, value in (*case.items() for case in self.seeds):
            values_by_name.setdefault(name, []).append(value)
        return values_by_name


def _get_bytes(case: Case, name: str) -> bytes:
    return case.get(name, "").encode("latin-1")


def _get_argument(case: Case, name: str) -> str:
    """Return a field as Python would receive it from a command line."""
    return os.fsdecode(_get_bytes(case, name))


def _create_format(case: Case) -> tuple[InputFormatConfig, tzinfo]:
    options = {
        name: True
        if option.value_type.argument_type is bool
        else option.value_type.validate_value(_get_argument(case, name), name)
        for name, option in _FORMAT_OPTIONS.items()
        if name in case
    }
    zone = find_zone(_get_argument(case, "timezone")) if "timezone" in case else UTC
    return InputFormatConfig(**options), zone


def _read_file(case: Case, path: Path) -> None:
    config, zone = _create_format(case)
    path.write_bytes(_get_bytes(case, "content"))
    on_rejects = (lambda *_: None) if "rejects" in case else None
    chunk_bytes = 50 if "chunked" in case else 1 << 16
    with suppress(InputError), mock.patch.object(TextTableReader, "chunk_bytes", chunk_bytes):
        source = BoundedInput(path, config, zone, keyed=config.keyed, on_rejects=on_rejects)
        source.process_unordered(lambda batches: list(islice(batches, _MAX_BATCH_COUNT)))


def _read_lines(case: Case) -> None:
    """Decode the content as a pipe, and then once more after a resume, as a followed file does."""
    content = _get_bytes(case, "content")
    decoder, resumed_decoder = (LineDecoder("pipe", *_create_format(case)) for _ in range(2))
    chunk_bytes = 1 + len(content) // 3
    with suppress(InputError):
        for start in range(0, len(content), chunk_bytes):
            decoder.decode_bytes(content[start : start + chunk_bytes])
        decoder.decode_bytes(b"", is_final=True)
        resumed_decoder.import_state(json.loads(json.dumps(decoder.export_state())))
        resumed_decoder.decode_bytes(content[chunk_bytes:], is_final=True)


def check_delimited(case: Case, path: Path) -> None:
    _read_file(case, path)
    if "every" not in case:  # which live sources refuse
        _read_lines(case)


def check_json(case: Case, path: Path) -> None:
    check_delimited(case, path)
    decoder, content = RecordDecoder(*_create_format(case)), _get_bytes(case, "content")
    records = content.splitlines()
    decoder.decode_records(records, range(len(records)))
    decoder.decode_records([content], [len(records)])


def check_times(case: Case, path: Path) -> None:
    values = case.get("times", "").split("\n")
    for value_type in (value_types.TimeSpan(), value_types.Timestamp(), value_types.Periods()):
        with suppress(InputError):
            value_type.validate_value(_get_argument(case, "times").partition("\n")[0], "option")
    columns = case.get("columns", "t,u,v").replace(",", "\t")
    content = "".join(f"{value}\ta\tb\n" for value in values)
    header = columns + "\n" if "columns" in case else "time\tsource\ttarget\n"
    check_delimited(case | {"content": header + content}, path)


def check_settings(case: Case, path: Path) -> None:
    """Parse each setting. Nothing connects, and no file but `path` is opened."""
    if "url" in case:
        path.write_bytes(_get_bytes(case, "properties"))
        with suppress(InputError):
            address = Address.from_url(_get_argument(case, "url"), path)
            str(address)
            jaas_config = address.properties.get("sasl.jaas.config", "")
            translate_properties(
                {"security.protocol": "SASL_PLAINTEXT", "sasl.jaas.config": jaas_config}
            )
    if "groups" in case:
        path.write_bytes(_get_bytes(case, "groups"))
        with suppress(InputError):
            read_groups(str(path))
    for value in (0, 7, 2125551234) if "number_format" in case else ():
        apply_id_format(value, _get_argument(case, "number_format"))
    if "columns" in case:
        _read_file(case | {"content": "1,a,b,2,up\n3,b,c,5,down\n"}, path)


def _create_seeds(name: str, *entries: str | tuple[str, Case]) -> list[Case]:
    """Return a case for each entry: the value of the field `name`, optionally with options."""
    pairs = [(entry, {}) if isinstance(entry, str) else entry for entry in entries]
    return [{name: text.encode().decode("latin-1"), **options} for text, options in pairs]


_READER_VALUES = {
    **{name: [""] for name in ("rejects", "chunked", "bipartite", "normalize_ids")},
    "split": [";", " ", "|", ", "],
    "missing": ["", "NA,-"],
    "timezone": ["America/Chicago", "Australia/Lord_Howe"],
}
_DELIMITED_SEEDS = _create_seeds(
    "content",
    "t,u,v\n1700000000,1,2\n1700000020,2,3\n1700000040,3,1\n",
    "1 7 8\n2\t8  9\n3 9 7\n",
    "% bip\n% 3 2 2\n1 1 1 1700000000\n2 1 1 1700000020\n",
    '\ufeffTitle\r\n\r\nZeit;from;to\r\n1.700.000.000,5;"a;""b""";\'=c\r\n2,5;"x\ny";Zoë\r\n',
    "#separator \\x09\n#fields\tts\tuid\tid.orig_h\tid.orig_p\tid.resp_h\n#types\ttime\tstring\n"
    "1.5\tC1\t10.0.0.1\t5000\t10.0.0.2\n2.5\tC2\t10.0.0.2\t5001\t-\n#close\t2025-04-14\n",
    'date,from,to\n"Mon, 14 Apr 2025 03:38:36 -0600 (MDT)",Ann <ann@x.org>,"bo@x.org, ""Lee, C""'
    ' <c@x.org>"\n"14 Apr 2025 04:00 GMT",bo@x.org (Bo),team: ann@x.org; =?utf-8?q?C?= <c@x.org>\n',
    " ts | sa | da\n----+----+---\n 1 | a | b\n 2 | NULL | \\N\n(2 rows)\n",
    "t,user,item\n1,7.0,\"['a', 'b']\"\n2,8.0,\"{a,b}\"\n3,,1.2E+11\n",
    "year,month,day,hour,source,target\n2025,4,14,9,a,b\n2025,4,15,23,A,b\n",
    ("t,u,v,n,site\n1,a,b;c,2,x\n2,b,c; a,0,y\n", {"split": ";", "count": "n", "key": "site"}),
    ("a,b,c,n\n1,x,y,2\n2,y,z,3\n", {"time": "a", "source": "b", "target": "c", "where": "n > 2"}),
    ("start,end,u,v\n0,60,a,b\n20,25,b,c\n", {"every": "20s"}),
    ("0 CONN 1 2 up\n50 CONN 1 2 down\n", {"every": "20s"}),
    ("t|u|v\r1|é|b\r2|b|c\r", {"encoding": "cp1252"}),
)
_JSON_SEEDS = _create_seeds(
    "content",
    '{"t":1,"u":"a","v":"b"}\n{"t":2.5,"u":7,"v":" c "}\n{"t":3,"u":null,"v":true,"u":1e2}\n',
    '{"t":1700000000,"u":1,"v":2}\n{"t":1700000020,"u":2,"v":3}\n',
    '[\n {"time": "2025-04-14T09:00:00Z", "from": "a", "to": ["b", "c"]},\n {"to": []}\n]\n',
    '\0\0\0\0\x01{"t":1,"u":"a\\u00e9","v":"\\ud83d\\ude00"}',
    (
        '{"@timestamp":"2025-04-14 09:00","source":{"ip":"a"},"destination":{"ip":"b"},"n":[1]}\n',
        {"time": "@timestamp", "source": "source.ip", "target": "destination.ip"},
    ),
    ('{"t":1,"u":"A <a@x.org>","to":[{"id":"b"},{"id":3}]}\n', {"target": "to.id"}),
    ('{"t":1,"u":"a","v":"b","n":2,"k":{"s":"x"}}\n', {"count": "n", "key": "k.s"}),
    *(
        (
            '{"t":1,"u":"a","v":"b","n":2,"k":{"s":"x"}}\n{"t":2,"u":"b","v":"c","n":"y"}\n',
            {"where": condition},
        )
        for condition in (
            "n >= 2 AND u <> v",
            "lower(k.s) IN ('x', 'y') OR \"n\" IS NULL",
            "NOT u LIKE 'a%' OR t BETWEEN 1 AND 2.5",
            "CAST(n AS INT) % 2 = 0 AND t < '2025-04-14' AND v ~ '^b'",
        )
    ),
)
_TIME_SEEDS = _create_seeds(
    "times",
    "1700000000\n1700000020.5\n1.7e9",
    "1700000000000000\n1700000020000",
    "1 700 000 000,5\n1 700 000 020,25",
    "2025-04-14T09:38:36.123+02:00\n2025-04-14 09:39Z\n2025-04-15",
    "31/01/24 2:56 PM\n01/02/24 12:00 AM",
    "31 Jan 2024\nFebruary 1, 2024 10:00",
    "Mon, 14 Apr 2025 03:38:36 -0600 (MDT)\n15 Apr 25 03:38 EDT",
    "20240131120000\n20240201000000",
    "202504\n202505",
    "[1, 2]\n[3]",
    "1h30m",
    "2025-04-14..2025-04-15T09:00",
    ("2025-11-02 01:50\n2025-11-02 01:10\n2025-03-09 02:30", {"timezone": "America/Chicago"}),
    ("2025-04-14 09:38:36 CEST", {"time_format": "%Y-%m-%d %H:%M:%S %Z"}),
    ("Mon Apr 14 09:38:36.5 +0200 2025", {"time_format": "%a %b %d %H:%M:%S.%f %z %Y"}),
    ("01.02.2024\n02.02.2024", {"time_format": "dmy", "repeated_hour": "second"}),
    ("45000,5\n45001", {"time_unit": "excel", "decimal": ","}),
    ("5\n-6.5", {"time_unit": "h", "epoch": "2025-04-14T09:00"}),
    ("2025-04-14\t9:30\n14/04/2025\t23:59:60", {"columns": "date,t,u,v"}),
    ("0\t30:00:00\n5\t0:00:01.5", {"columns": "t,duration,u,v", "every": "1h"}),
    ("2025-04-14 09:00\t2025-04-14 10:00", {"columns": "start,end,u,v", "every": "10m"}),
)
_SETTINGS_SEEDS = [
    {
        "url": "kafka://127.0.0.1:9092,[::1]/links",
        "properties": "# note\nsecurity.protocol=SASL_SSL\nsasl.mechanism : PLAIN \nlinger.ms=5\n"
        'sasl.jaas.config=Module required \\\n username="a\\\\"b" password=\\u00e9;\n',
    },
    {"url": "mqtt://localhost/a/#", "properties": "MQTT_TLS=true\r\nmqtt.username a\nssl.cafile=c"},
    *_create_seeds(
        "groups",
        "1\t1A\n2\t1A\n3\t2B\n",
        'Roster\n# note\nname;team id;age\n"a;b";7.0;1\n\'=c;7.0;2\nd;8.0;3\ne;NA\n',
    ),
    *_create_seeds("number_format", '[Red]"P-"000_);(0);"-"', r"[<=9999999]###\-####;(###) 0"),
    *_create_seeds("columns", "t,u,v,count,_", ("start, u,v,end,key", {"every": "1s"})),
    {"columns": "t,u,v,_,state", "every": "1s"},
]
TARGETS = frozendict(
    delimited=Target(check_delimited, _DELIMITED_SEEDS, _READER_VALUES),
    json=Target(check_json, _JSON_SEEDS, _READER_VALUES),
    times=Target(check_times, _TIME_SEEDS, {"rejects": [""], "chunked": [""]}),
    settings=Target(check_settings, _SETTINGS_SEEDS, {}),
)
