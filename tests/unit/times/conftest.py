import pytest

from support.streams import read_rows


@pytest.fixture
def read_times(write_file):
    def read_times(values, column_name="t", **options):
        text = f"{column_name};u;v\n" + "".join(f"{value};a;b\n" for value in values)
        return [t for t, _, _ in read_rows(write_file(text), **options)]

    return read_times
