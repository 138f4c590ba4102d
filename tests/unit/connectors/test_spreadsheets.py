"""Cells are read as the sheet shows them, without losing the precision of times."""

import io
import zipfile
from datetime import UTC, date, datetime, time

import pytest
import xlsxwriter
import xlwt

from streampred import InputError
from streampred_connectors.files.number_formats import apply_id_format
from streampred_connectors.files.spreadsheets import convert_sheet_to_csv
from support.input_files import create_zip
from support.streams import read_rows

START_TIME = datetime(2024, 2, 1, tzinfo=UTC).timestamp()
DATE_SYSTEMS = pytest.mark.parametrize("date_1904", [False, True])


def create_xlsx(rows, **options):
    """Write `rows` from B2. A cell is a value, or a value, its format and a formula's result."""
    with xlsxwriter.Workbook(buffer := io.BytesIO(), options) as workbook:
        sheet = workbook.add_worksheet()
        for row_index, row in enumerate(rows, 1):
            for column_index, cell in enumerate(row, 1):
                value, number_format, *result = cell if isinstance(cell, tuple) else (cell, "")
                cell_format = workbook.add_format({"num_format": number_format})
                sheet.write(row_index, column_index, value, cell_format, *result)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (7, "000", "007"),
        (0, "000", "000"),
        (12345, "000", "12345"),
        (7, r"\P0", "P7"),
        (7, '[Red]"ID;0-"0000_);(0)', "ID;0-0007"),
        (7, '00"A"', "07A"),
        (21341234, r"00000\-0000", "02134-1234"),
        (5551234, r"[<=9999999]###\-####;\(###\)\ ###\-####", "555-1234"),
        (2125551234, r"[<=9999999]###\-####;\(###\)\ ###\-####", "(212) 555-1234"),
        (1234567890, r"000\.000\.000\-00", "012.345.678-90"),
        (0, '000;000;"-"', None),
        *(
            (1234, number_format, None)
            for number_format in ("General", "0", "0.00", "#,##0", '0" s"', '"$"0', "0E+00", "00%")
        ),
    ],
)
def test_only_formats_for_ids_are_applied(value, number_format, expected):
    assert apply_id_format(value, number_format) == expected


def test_formatted_ids_equal_the_same_text(write_file):
    rows = [
        ["t", "u", "v"],
        [(START_TIME + 0.25, "#,##0"), (7, "000"), 7],
        [(START_TIME + 1, "0.00"), "007", ("=3+5", '"P-"00', 8)],
    ]
    assert read_rows(write_file(create_xlsx(rows))) == [
        (START_TIME + 0.25, "007", "7"),
        (START_TIME + 1, "007", "P-08"),
    ]


@DATE_SYSTEMS
def test_each_type_of_cell(date_1904):
    cases = [
        ((1.25, "[h]:mm:ss"), "30:00:00"),
        ((400 + 1.5 / 86400, "[mm]:ss.0"), "9600:00:01.500"),
        ((-1 / 48, "[h]:mm"), "-00:30:00"),
        ((10**8, "[h]:mm"), "2400000000:00:00"),
        ((0, "h:mm"), "00:00:00"),
        ((0.75, "h:mm AM/PM"), "18:00:00"),
        ((datetime(2024, 2, 1, 9, 30, 5, 250_000), "d/m/yy"), "2024-02-01 09:30:05.250"),
        ((date(1904, 3, 1), "d/m/yy"), "1904-03-01"),
        ("1899-12-31 text", "1899-12-31 text"),
        (123456789012345, "123456789012345"),
        (1700000000.123456, "1700000000.123456"),
        (True, "TRUE"),
        (("=1/0", "", "#DIV/0!"), ""),
        (("=0.3/0.1", "", 0.3 / 0.1 - 1e-15), "3"),
        (('="a"&1', "", "a1"), "a1"),
    ]
    content = create_xlsx([[cell] for cell, _ in cases], date_1904=date_1904)
    assert convert_sheet_to_csv(content, None)[1].splitlines() == ["", *(text for _, text in cases)]


@DATE_SYSTEMS
def test_a_date_with_a_time_of_day_and_a_long_duration(write_file, date_1904):
    day, time_of_day = (date(2024, 2, 1), "d/m/yy"), (0.25, "h:mm")
    content = create_xlsx([[day, time_of_day, "a", "b", (1.25, "[h]:mm:ss")]], date_1904=date_1904)
    links = read_rows(write_file(content), columns="date,t,u,v,duration", every="10h")
    assert links == [(START_TIME + 3600 * hour, "a", "b") for hour in (6, 16, 26)]


def test_numbers_that_lost_digits_are_times_but_not_ids(write_file):
    header, time_ns = ["t", "u", "v"], START_TIME * 1e9
    assert read_rows(write_file(create_xlsx([header, [time_ns, 1, 2]]))) == [(START_TIME, "1", "2")]
    with pytest.raises(InputError, match="rounded by a spreadsheet"):
        read_rows(write_file(create_xlsx([header, [1, 1234567890123456789, 2]])))


@DATE_SYSTEMS
def test_xls(date_1904):
    workbook = xlwt.Workbook()
    workbook.dates_1904, sheet = date_1904, workbook.add_sheet("links")
    cells = [(7, "0"), (1.25, "[h]:mm"), (time(9), "h:mm"), (date(2024, 2, 1), "d/m/yy")]
    for column_index, (value, number_format) in enumerate(cells):
        sheet.write(0, column_index, value, xlwt.easyxf(num_format_str=number_format))
    workbook.save(buffer := io.BytesIO())
    assert convert_sheet_to_csv(buffer.getvalue(), None)[1] == "7,30:00:00,09:00:00,2024-02-01\n"


def test_ods():
    cells = "".join(
        f'<table:table-cell office:value-type="{value_type}" office:{attribute}="{value}"/>'
        for value_type, attribute, value in [
            ("float", "value", "7"),
            ("time", "time-value", "PT30H00M00S"),
            ("time", "time-value", "PT09H00M00S"),
            ("date", "date-value", "2024-02-01"),
        ]
    )
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml",
            f'<table:table table:name="a"><table:table-row>{cells}</table:table-row></table:table>',
        )
    assert convert_sheet_to_csv(buffer.getvalue(), None)[1] == "7,30:00:00,09:00:00,2024-02-01\n"


def test_another_office_document_is_refused(write_file):
    with pytest.raises(InputError, match="another kind of document"):
        read_rows(write_file(create_zip(b"<a/>", "[Content_Types].xml")))
