"""Recognition of unsupported file formats, so that the error names the format."""

import json
import re

from streampred.errors import InputError

SIGNATURE_BYTES = 4096  # the prefix length that is enough for every signature

_EXPORT = "export the time and the two nodes of each link as CSV"
_EXTRACT = "extract the file of links"
_DECOMPRESS = "decompress it first"
_LOAD = "load it in Python and pass the table, or save it as CSV or Parquet"
_XML_PROLOG = rb"(?:\s|<\?.*?\?>|<!--.*?-->)*+"
_XML_ELEMENT = _XML_PROLOG + rb"<(?:!DOCTYPE +)?(?:\w+:)?"

# Each entry is a pattern for the first bytes, the format, and the remedy. The first match wins.
# A pattern of printable bytes must be too specific to match a header or a row of links.
_SIGNATURES = (
    (rb".{257}ustar(?:\0|  \0)", "a tar archive", _EXTRACT),
    (rb"7z\xbc\xaf\x27\x1c", "a 7z archive", _EXTRACT),
    (rb"Rar!\x1a\x07", "a rar archive", _EXTRACT),
    (rb"\x04\x22\x4d\x18", "compressed with LZ4", _DECOMPRESS),
    (rb"\xff\x06\0\0sNaPpY|\x82SNAPPY\0", "compressed with Snappy", _DECOMPRESS),
    (rb"\x1f\x9d[\x89-\x90]", "compressed with Unix compress (.Z)", _DECOMPRESS),
    (
        rb"\xa1\xb2(?:\xc3\xd4|\x3c\x4d)|(?:\xd4\xc3|\x4d\x3c)\xb2\xa1"
        rb"|\n\r\r\n.{4}(?:\x1a\x2b\x3c\x4d|\x4d\x3c\x2b\x1a)",
        "a packet capture (pcap or pcapng)",
        "export it with tshark -T fields -e frame.time_epoch -e ip.src -e ip.dst",
    ),
    (rb"\x0c\xa5\x01\0", "an nfdump capture", "export it with nfdump -o csv"),
    (rb"SQLite format 3\0", "an SQLite database", _EXPORT),
    (rb".{8}DUCK.\0", "a DuckDB database", _EXPORT),
    (rb"\0\x01\0\0Standard (?:Jet|ACE) DB", "an Access database", _EXPORT),
    (rb"Obj\x01", "an Avro file", _LOAD),
    (rb"ARROW1\0|FEA1[^\n]*\0|\xff{4}..\0\0", "an Arrow IPC or Feather file", _LOAD),
    (rb"ORC[\0-\x08\n\x11].*\0", "an ORC file", _LOAD),
    (rb"\x80[\x02-\x05]", "a Python pickle", _LOAD),
    (rb"\x93NUMPY", "a NumPy array (npy)", _LOAD),
    (rb"PK\x03\x04.{26}[\w .-]+\.npy", "a NumPy archive (npz)", _LOAD),
    (rb"MATLAB \d\.\d MAT-file", "a MATLAB file", _EXPORT),
    (rb"\x89HDF\r\n", "an HDF5 file", _LOAD),
    (rb"RD[AX][23]\n|X\n\0\0\0[\x02\x03]", "an R data file", _EXPORT),
    (rb"<stata_dta>", "a Stata file", _EXPORT),
    (rb"\$FL[23]@\(#\)", "an SPSS file", _EXPORT),
    (rb"%PDF-\d", "a PDF document", _EXPORT),
    (rb"\{\\rtf1", "an RTF document", "save it as plain text"),
    (rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a.*\0", "an image", _EXPORT),
    (rb"!BDN.*\0", "an Outlook mailbox (pst)", _EXPORT),
    (rb"From [^\n]*\d\d:\d\d:\d\d[^\n]*+\n[\w-]+:\s", "a mailbox (mbox)", _EXPORT),
    (rb"(?:Return-Path|Received|Delivered-To|Message-I[Dd]): ", "a mail message", _EXPORT),
    (
        rb"version https://git-lfs\.",
        "a Git LFS pointer",
        "download the file that it points to with git lfs pull",
    ),
    (_XML_ELEMENT + rb"gexf[\s>]", "a GEXF graph (XML)", _EXPORT),
    (_XML_ELEMENT + rb"graphml[\s>]", "a GraphML graph (XML)", _EXPORT),
    (_XML_ELEMENT + rb"Workbook\s+xmlns", "an XML spreadsheet", "save it as xlsx or CSV"),
    (
        _XML_PROLOG + rb"<(?i:!DOCTYPE html|html[\s>]|table(?:\s+\w+=|>\s*<t[rhb]))",
        "an HTML page",
        "download the data file itself, or save the table as CSV",
    ),
    (rb"\s*<(?:\?xml\s|!DOCTYPE\s|!--|[A-Za-z][^<>]*>.*</[\w:.-]+>)", "an XML document", _EXPORT),
    (rb"(?:\s|(?:#|Creator |Version )[^\n]*)*+graph\s*\[\s", "a GML graph", _EXPORT),
    (rb"(?:\s|%[^\n]*)*+\*(?i:vertices +\d|network\s)", "a Pajek network", _EXPORT),
    (rb"\s*(?:strict +)?(?:di)?graph(?: +(?:\w+|\"[^\"\n]*\"))?\s*\{", "a DOT graph", _EXPORT),
)


def check_signature(prefix: bytes) -> None:
    r"""Raise InputError if `prefix`, the first decompressed bytes, starts an unsupported format.

    A `prefix` shorter than `SIGNATURE_BYTES` may miss a format, but never matches delimited text.

    >>> check_signature(b"From To Time\n")
    """
    prefix = prefix[:SIGNATURE_BYTES]
    encoding = json.detect_encoding(prefix)
    text = prefix if encoding == "utf-8" else prefix.decode(encoding, "ignore").encode()
    for pattern, name, remedy in _SIGNATURES:
        if any(re.match(pattern, data, re.DOTALL) for data in {prefix, text}):
            raise InputError(f"this is {name}: {remedy}")
