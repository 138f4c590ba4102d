"""Links with node ids that need escaping, and their encoding in every file format."""

import bz2
import gzip
import io
import lzma
import zipfile
from compression import zstd
from functools import partial

import polars as pl
import xlsxwriter
from hypothesis import strategies as st

from streampred_connectors.sink_registry import SinkTarget

START_TIME = 1_700_000_000
NODE_NAMES = [
    "7",
    "007",
    "-3",
    "ann",
    "Zoë",
    "O'Neil",
    'a "b"',
    "a,b;c",
    "=1+1",
    "'=x",
    "@x",
    "#1",
    "a\nb",
    "a b",
]
LINK_LISTS = st.lists(
    st.tuples(
        st.integers(0, 10**5).map(lambda n: START_TIME + n / 4),
        st.sampled_from(NODE_NAMES),
        st.sampled_from(NODE_NAMES),
    ).filter(lambda link: link[1] != link[2]),
    min_size=1,
    max_size=25,
)


def create_frame(links):
    return pl.DataFrame(links, schema=["t", "u", "v"], orient="row")


def create_zip(data, *other_names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("links", "__MACOSX/._links", *other_names):
            archive.writestr(name, data)
    return buffer.getvalue()


def create_workbook(**sheets):
    with xlsxwriter.Workbook(
        buffer := io.BytesIO(), {"strings_to_formulas": False, "default_date_format": "d/m/yy h:mm"}
    ) as workbook:
        for name, table in sheets.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(table):
                sheet.write_row(row_index, 1, row)
    return buffer.getvalue()


def compress_in_two_frames(module, data):
    return module.compress(data[:9]) + module.compress(data[9:])


COMPRESSORS = [
    bytes,
    create_zip,
    *(partial(compress_in_two_frames, module) for module in (gzip, bz2, lzma, zstd)),
]


def encode_links(links, suffix, output_directory):
    """Encode `links` with streampred's own sink, or with xlsxwriter for a workbook."""
    if suffix == "xlsx":
        return create_workbook(links=[["t", "u", "v"], *links])
    with SinkTarget(str(path := output_directory / f"output.{suffix}")).open_sink() as sink:
        sink.write_frame(create_frame(links))
    return (next(path.iterdir()) if path.is_dir() else path).read_bytes()
