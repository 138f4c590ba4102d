"""The columns of network logs, mail logs, trip tables and database output."""

import logging
import random
from datetime import UTC, datetime

import pytest

from streampred import InputError
from support.streams import read_rows

START_TIME = 1_744_623_516


def create_table(header, template, row_count=12, footer=""):
    """Return text with a row per link, and its links with each node as an index."""
    generator, lines, links = random.Random(0), [], []
    for n in range(row_count):
        t, (u, v) = START_TIME + 9031 * n, generator.sample(range(1, 7), 2)
        start, end = (datetime.fromtimestamp(time, UTC) for time in (t, t + 400))
        fields = {
            "start": start.replace(tzinfo=None),
            "end": end.replace(tzinfo=None),
            "port": 50_000 + n,
            "seconds": generator.randrange(60, 900),
            "uid": f"C{generator.getrandbits(40):x}",
        }
        lines.append(template.format(t=t, u=u, v=v, n=n, **fields))
        links.append((t, u, v))
    return "\n".join([*filter(None, [header]), *lines, footer]), links


ZEEK_FIELDS = "ts uid id.orig_h id.orig_p id.resp_h id.resp_p duration orig_bytes resp_bytes"
ZEEK_HEADER = "#separator \\x09\n" + (
    f"#set_separator ,\n#open 2025-04-14-09-00-00\n#fields {ZEEK_FIELDS}\n"
    "#types time string addr port addr port interval count count"
).replace(" ", "\t")
ZEEK_ROW = "{t}.000000 {uid} 10.0.0.{u} {port} 10.0.0.{v} 443 0.5 {seconds} 9"
ADDRESS = "10.0.0.{}"
# Each table's header, row template and node template.
TABLES = {
    "Zeek": (ZEEK_HEADER, ZEEK_ROW.replace(" ", "\t"), ADDRESS),
    "Zeek names": (ZEEK_FIELDS, ZEEK_ROW, ADDRESS),
    "ECS": (
        "@timestamp,event.start,event.end,source.port,source.ip,source.nat.ip,source.user.id,"
        "destination.ip,destination.port,destination.nat.ip,destination.user.id",
        "{start},{start},{end},{port},10.0.0.{u},1.1.1.1,a,10.0.0.{v},53,1.1.1.2,b",
        ADDRESS,
    ),
    "nfdump": (
        "ts,te,td,sa,da,sp,dp,mpls1,mpls2",
        "{start},{end},400,10.0.0.{u},10.0.0.{v},{port},53,0,0",
        ADDRESS,
    ),
    "flows": (
        "time,source,src_ip,src_port,dst_ip,dst_port",
        "{t},firewall,10.0.0.{u},{port},10.0.0.{v},53",
        ADDRESS,
    ),
    "VPC flows": (
        "version account-id srcaddr dstaddr srcport dstport start end action",
        "2 123456789012 10.0.0.{u} 10.0.0.{v} {port} 53 {t} {t} ACCEPT",
        ADDRESS,
    ),
    "Argus": (
        "StartTime,Dur,Proto,SrcAddr,Sport,DstAddr,Dport",
        "{start},1.5,tcp,10.0.0.{u},{port},10.0.0.{v},53",
        ADDRESS,
    ),
    "sockets": ("", "{t} 10.0.0.{u} {port} 10.0.0.{v} 443", ADDRESS),
    "IPv6 sockets": ("", "{t} {uid} fe80::{u} {port} fe80::{v} 443", "fe80::{}"),
    "addresses like numbers": (
        "",
        "{t} 192.168.100.10{u} 80 192.168.100.10{v} 80",
        "192.168.100.10{}",
    ),
    "sea ports": ("date,ship,origin_port,destination_port", "{start},x,p{u},p{v}", "p{}"),
    "bike share": (
        "ride_id,started_at,ended_at,start_station_name,start_station_id,end_station_name,"
        "end_station_id,start_lat,start_lng,end_lat,end_lng",
        "{uid},{start},{end},S{u},{u},S{v},{v},41.1,-87.1,41.2,-87.2",
        "{}",
    ),
    "older bike share": (
        "tripduration,starttime,stoptime,start station id,start station latitude,end station id,"
        "end station latitude,birth year",
        "400,{start},{end},{u},40.7,{v},40.7,1980",
        "{}",
    ),
    "bike hire": (
        "Rental Id,Duration,End Date,EndStation Id,Start Date,StartStation Id",
        "{n},400,{end},{v},{start},{u}",
        "{}",
    ),
    "trips with split times": (
        "Start Date,Start Time,End Date,End Time,Start Station,End Station",
        "{start:%F,%T},{end:%F,%T},{u},{v}",
        "{}",
    ),
    "taxi": (
        "VendorID,tpep_pickup_datetime,tpep_dropoff_datetime,trip_time,PULocationID,DOLocationID",
        "1,{start},{end},400,{u},{v}",
        "{}",
    ),
    "unnamed trip times": ("pickup,dropoff,origin,destination", "{start},{end},{u},{v}", "{}"),
    "travel time": ("pickup,origin,destination,travel_time", "{start},{u},{v},{seconds}", "{}"),
    "talk time": ("Logged,Caller,Callee,Talk Time", "{start},{u},{v},00:05:{n:02}", "{}"),
    "header above comments": ("# u v t\n# time in seconds\n#\n# Nodes: 6", "{u} {v} {t}", "{}"),
    "header above a note": ("#to,from,time\n#exported today", "{v},{u},{t}", "{}"),
    "a comment that is no header": ("# time in seconds", "{u} {v} {t}", "{}"),
    "a summary above": ("Report 7\nSummary\nTotal rows: 40\nt,u,v", "{t},{u},{v}", "{}"),
    "psql": (" t | u | v\n---+---+---", " {t} | {u} | {v}", "{}"),
    "MySQL": ("+---+---+---+\n| t | u | v |\n+---+---+---+", "| {t} | {u} | {v} |", "{}"),
    "Markdown": ("| t | u | v |\n|---|:--|---|", "| {t} | {u} | {v} |", "{}"),
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("row_count", [3, 40])
def test_common_tables_need_no_options(write_file, name, row_count):
    header, template, node = TABLES[name]
    text, links = create_table(header, template, row_count)
    assert read_rows(write_file(text)) == [(t, node.format(u), node.format(v)) for t, u, v in links]


@pytest.mark.parametrize(
    ("header", "template", "footer"),
    [
        (*TABLES["psql"][:2], "(1 row)\n"),
        (*TABLES["MySQL"][:2], "+---+---+---+\n1 row in set (0.00 sec)\n"),
        ("", "{u},{v},{t}", "Summary\nflows,bytes,packets,avg_bps\n1,3400,12,9\n"),
    ],
)
def test_a_footer_does_not_disturb_a_short_table(write_file, header, template, footer):
    text, [(t, u, v)] = create_table(header, template, 1, footer)
    assert read_rows(write_file(text)) == [(t, str(u), str(v))]


@pytest.mark.parametrize(
    ("header", "template", "message"),
    [
        ("", "{t} {uid} h{u} h{v}", "hold the nodes"),
        ("", "{t} {uid} h{u} tcp", "column 2 has a new value on every row"),
        ("ts,uid,host", "{t},{uid},h{u}", "'uid' has a new value on every row"),
        ("", "{t} a{u} {port} b{v} 443", "hold the nodes"),
        ("", "{t} 80 443 10.0.0.{u} 10.0.0.{v}", "hold the nodes"),
        ("ts,host,port", "{t},h{u},8{v}", "hold the nodes"),
        ("host1,host2,start,end", "{u},{v},{start},{end}", "intervals"),
        ("u,v,travel_time", "{u},{v},{seconds}", "hold the time"),
        ("logged,u,v,time", "{start},{u},{v},{seconds}", None),
        ("logged,u,v,setup_time", "{start},{u},{v},{seconds}", None),
        ("u,v,history", 'a{u},a{v},"[{t}, {t}]"', "'history' holds a list of times"),
        ("u,v,time", "{u},{v},{n};{seconds};5", "'time' holds a list of times"),
        ("", '{n},{v},"{start};{end}"', "column 3 holds a list of times"),
    ],
)
def test_a_misleading_column_is_never_guessed(write_file, header, template, message):
    text, links = create_table(header, template)
    if message:
        with pytest.raises(InputError, match=f"{message}.*--columns"):
            read_rows(write_file(text))
    else:
        assert [t for t, _, _ in read_rows(write_file(text))] == [t for t, _, _ in links]


def test_new_nodes_are_read_if_they_are_named_or_few(write_file):
    text, _ = create_table("t,from,to", "{t},{uid},{v}")
    assert len(read_rows(write_file(text))) == 12
    assert len(read_rows(write_file("1 a x\n2 b x\n3 c y\n"))) == 3


def test_a_column_that_matches_the_time_format_is_the_time(write_file):
    text, links = create_table(
        "from,to,time,logged", "a{u},a{v},5,day {start:%j of %Y at %Hh%Mm%S}"
    )
    rows = read_rows(write_file(text), time_format="day %j of %Y at %Hh%Mm%S")
    assert rows == [(t, f"a{u}", f"a{v}") for t, u, v in links]


def test_unread_recipients_are_logged(write_file, caplog):
    caplog.set_level(logging.INFO, "streampred")
    text, _ = create_table("Date,From,To,Cc,Subject", "{start},a{u},a{v},a9,note {n}")
    assert len(read_rows(write_file(text))) == 12
    assert "only the recipients in 'To', not those in 'Cc'" in caplog.text
