"""Opening paths as tables. A file's format is detected from its content, not its name."""

import codecs
import glob
import io
import json
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from functools import cached_property

import polars as pl

from streampred.config import InputFormatConfig
from streampred.errors import InputError
from streampred_connectors.bounded.frames import FrameReader
from streampred_connectors.bounded.tables import TableReader
from streampred_connectors.files.compression import is_compressed, open_decompressed
from streampred_connectors.files.delimited import DelimitedTextReader
from streampred_connectors.files.json_files import open_json_table
from streampred_connectors.files.signatures import SIGNATURE_BYTES, check_signature
from streampred_connectors.files.spreadsheets import WORKBOOK_MAGIC, convert_sheet_to_csv


def expand_paths(paths: Iterable[str]) -> list[str]:
    """Expand globs and Parquet directories to files in natural order, without duplicates."""
    paths_by_real_path: dict[str, str] = {}
    for path in paths:
        pattern = glob.escape(path) + "/*.parquet" if os.path.exists(path) else path
        matches = [] if "\0" in path else glob.glob(os.path.expanduser(pattern), recursive=True)
        if not matches and not os.path.exists(path) and glob.has_magic(path):
            raise InputError(f"{path}: no file matches")
        for match in sorted(matches, key=_get_natural_sort_key) or [path]:
            paths_by_real_path.setdefault(os.path.realpath(match), match)
    return list(paths_by_real_path.values())


def is_pipe(path: str) -> bool:
    """Return whether `path` is standard input or exists as neither a file nor a directory."""
    return path == "-" or (
        os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    )


class TableOpener:
    """Opens tables. Its temporary copies are deleted when it is garbage-collected."""

    def __init__(self, config: InputFormatConfig) -> None:
        self._config = config

    def open_table(self, path: str) -> TableReader:
        if is_pipe(path):  # copied, because a pipe can be read only once
            with open(0 if path == "-" else path, "rb", closefd=path != "-") as pipe:
                path = self._copy_to_temporary_file(pipe)
        with open_decompressed(path) as (stream, _):
            prefix = stream.read(SIGNATURE_BYTES)
            check_signature(prefix)
            if prefix.startswith(WORKBOOK_MAGIC):
                sheet_name, text = convert_sheet_to_csv(prefix + stream.read(), self._config.sheet)
                path = self._copy_to_temporary_file(io.BytesIO(text.encode()))
                table = DelimitedTextReader(path, "utf-8", self._config)
                table.format_name, table.position_unit = f"a spreadsheet, sheet {sheet_name}", "row"
                return table
            if prefix.startswith(b"PAR1") and b"\0" in prefix:
                if not isinstance(stream, io.BufferedReader):  # polars needs it decompressed
                    path = self._copy_to_temporary_file(stream, prefix)
                return FrameReader(pl.scan_parquet(path, glob=False), self._config, "Parquet")
        if is_compressed(prefix):
            raise InputError("the file is compressed twice: decompress it first")
        # Only Unicode encodings can be detected reliably; code pages require --encoding.
        encoding = codecs.lookup(self._config.encoding or json.detect_encoding(prefix)).name
        text = prefix.decode(encoding, "ignore").lstrip("\ufeff \t\r\n")
        return open_json_table(path, text, encoding, self._config) or DelimitedTextReader(
            path, encoding, self._config
        )

    @cached_property
    def _temporary_directory(self) -> str:
        directory = tempfile.mkdtemp(prefix="streampred-")
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        return directory

    def _copy_to_temporary_file(self, stream: io.BufferedIOBase, prefix: bytes = b"") -> str:
        with tempfile.NamedTemporaryFile(dir=self._temporary_directory, delete=False) as file:
            file.write(prefix)
            shutil.copyfileobj(stream, file)
        return file.name


def _get_natural_sort_key(path: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path)]
