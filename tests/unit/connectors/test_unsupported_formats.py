"""An unsupported format is refused by its name, and text that resembles one is read."""

import gzip
import io
import pickle
import sqlite3
import struct

import networkx as nx
import numpy as np
import polars as pl
import pyarrow.orc
import pytest

from streampred import InputError
from streampred_connectors.files.signatures import check_signature
from support.input_files import create_zip
from support.streams import read_rows

FRAME = pl.DataFrame({"t": [1, 2], "u": [3, 4], "v": [5, 6]})
GRAPH = nx.path_graph(["a", "b", "c"])


def capture_bytes(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def create_database():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table links (t, u, v)")
    content = connection.serialize()
    connection.close()
    return content


CASES = [
    ("GEXF", capture_bytes(lambda file: nx.write_gexf(GRAPH, file))),
    ("GEXF", '<?xml version="1.0"?>\n<!-- a\nb -->\n<gexf>'.encode("utf-16")),
    ("GraphML", capture_bytes(lambda file: nx.write_graphml(GRAPH, file))),
    ("GML", capture_bytes(lambda file: nx.write_gml(GRAPH, file))),
    ("GML", b'Creator "a tool"\ngraph\n[\n  node\n'),
    ("Pajek", capture_bytes(lambda file: nx.write_pajek(GRAPH, file))),
    ("DOT", b"digraph calls {\n  a -> b\n}\n"),
    ("XML", b'\xef\xbb\xbf<?xml version="1.0"?>\n<links/>'),
    ("XML", b'<links>\n<link t="1" u="a" v="b"/>\n</links>\n'),
    ("HTML", b"\n<!doctype html>\n<html><body>Not found"),
    ("HTML", FRAME.to_pandas().to_html().encode()),
    ("7z", b"7z\xbc\xaf\x27\x1c\0\x04"),
    ("rar", b"Rar!\x1a\x07\x01\0"),
    ("pcap", struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)),
    ("pcapng", struct.pack("<IIIHH", 0x0A0D0D0A, 28, 0x1A2B3C4D, 1, 0)),
    ("mbox", b"From ann@example.org Mon Apr 14 03:38:36 2025\nTo: bo@example.org\n"),
    ("mbox", b"From ann at example.org  Mon Apr 14 03:38:36 2025\nFrom: ann at example.org\n"),
    ("SQLite", create_database()),
    ("Avro", capture_bytes(FRAME.write_avro)),
    ("Feather", capture_bytes(FRAME.write_ipc)),
    ("Arrow", capture_bytes(FRAME.write_ipc_stream)),
    ("ORC", capture_bytes(lambda file: pyarrow.orc.write_table(FRAME.to_arrow(), file))),
    ("PDF", b"%PDF-1.7\n"),
    ("pickle", pickle.dumps(FRAME.rows())),
    ("npy", capture_bytes(lambda file: np.save(file, FRAME.to_numpy()))),
    ("npz", capture_bytes(lambda file: np.savez(file, t=[1], u=[2], v=[3]))),
    ("HDF5", b"\x89HDF\r\n\x1a\n\0"),
]


@pytest.mark.parametrize(("name", "content"), CASES, ids=[name for name, _ in CASES])
def test_an_unsupported_format_is_named(write_file, name, content):
    for compress in (bytes, gzip.compress, create_zip):
        with pytest.raises(InputError, match=f"this is .*{name}"):
            read_rows(write_file(compress(content), "unnamed"))


@pytest.mark.parametrize(
    "text",
    [
        "From To Time\na b 1\n",
        "From To Date 10:00\n",
        "<ann@example.org>,<bo@example.org>,1\n",
        "<from> <to> <time>\n",
        "<head> <tail> <time>\n",
        "graph,u,v,t\n",
        "ORC\tb\t1\n",
        "*vertices,b,1\n",
        "x" * 256 + "mustard,b,1\n",
    ],
)
def test_no_prefix_of_delimited_text_matches(text):
    for encoding in ("utf-8", "utf-16"):
        content = text.encode(encoding)
        for length in range(len(content) + 1):
            check_signature(content[:length])


def test_unsupported_compression_is_named(write_file):
    with pytest.raises(InputError, match="compressed twice"):
        read_rows(write_file(gzip.compress(gzip.compress(b"1,a,b\n"))))
    # 8 is the number of Deflate in each header, and 9 that of Deflate64.
    content = create_zip(b"1,a,b\n").replace(b"\x14\0\0\0\x08\0", b"\x14\0\0\0\x09\0")
    with pytest.raises(InputError, match="compression is unsupported"):
        read_rows(write_file(content))
