"""Delimited text from a live source, with the layout and the formats inferred as for a file."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import tzinfo
from functools import partial
from itertools import islice

import polars as pl

from streampred.config import InputFormatConfig
from streampred.data import State
from streampred.errors import InputError
from streampred.times import AmbiguousDateOrderError, infer_date_order
from streampred_connectors.bounded.tables import SAMPLE_ROW_COUNT
from streampred_connectors.decoding.link_decoder import DecodedLinks, LinkDecoder
from streampred_connectors.decoding.rows import Rows
from streampred_connectors.files.delimited import SAMPLE_BYTES, SAMPLE_LINE_COUNT
from streampred_connectors.files.finished_file import FinishedFileError
from streampred_connectors.files.layout import Layout, LineError, infer_layout
from streampred_connectors.files.multiline_rows import MultilineSplitter
from streampred_connectors.inference.columns import Columns
from streampred_connectors.inference.filter_columns import find_filter_columns
from streampred_connectors.inference.headers import HeaderNames

DIGIT_PATTERN = re.compile(rb"\d")

_MAX_INVALID_LINES = 20
_NUMERIC_DATE_PATTERN = r"^(\D+ )?\d\d?[-/. ]+\d\d?\D"


def infer_live_layout(chunk: bytes, config: InputFormatConfig, first_line: int) -> Layout | None:
    """Like `infer_layout`, except that noise, for which a file is refused, is left out."""
    head, error = chunk[: max(SAMPLE_BYTES, chunk.find(b"\n") + 1)], None
    try:
        if layout := infer_layout(head, config, first_line):
            return layout
    except InputError as file_error:
        error = file_error
    lines = {n: line for n, line in enumerate(chunk.split(b"\n")[:-1], first_line) if line.strip()}
    # Every time has a digit. Of the other lines, only comments and a header are of use.
    numbers = [n for n, line in lines.items() if DIGIT_PATTERN.search(line) or line[:1] in b"#%"]
    if numbers and len(lines) > 2 * len(numbers) + 1 and b'"' not in head:
        lines = {n: lines[n] for n in [n for n in lines if n < numbers[0]][-1:] + numbers}
    elif not isinstance(error, LineError):
        lines = {}
    sample = dict(islice(lines.items(), SAMPLE_ROW_COUNT))
    if (layout := _infer_from_valid_lines(sample, config)) or not error:
        return layout
    raise error


def _infer_from_valid_lines(lines: dict[int, bytes], config: InputFormatConfig) -> Layout | None:
    """`lines` are by number. Those that are left out are rejected, unless they precede a header."""
    for _ in range(min(len(lines), _MAX_INVALID_LINES)):
        text = b"".join(lines.get(n, b"") + b"\n" for n in range(min(lines), max(lines) + 1))
        try:
            layout = infer_layout(text, config, min(lines))
        except LineError as error:
            lines.pop(error.line_number, None)
        except InputError:
            break
        else:
            if not layout or not layout.columns.header:
                return layout and replace(layout, first_line=1)
            gaps = (n for n in range(min(lines), layout.first_line) if n not in lines)
            return replace(layout, first_line=next(gaps, layout.first_line))
    return None


class LiveTable:
    """The layout of a live source's current file, and a `LinkDecoder` that is fitted to it."""

    def __init__(
        self, layout: Layout, config: InputFormatConfig, zone: tzinfo, previous: LiveTable | None
    ) -> None:
        """The formats of the `previous` file are kept, unless this one has another header."""
        self.layout, self.splitter = layout, MultilineSplitter(layout)
        self.inferences: list[str] = []  # to be logged
        self._config, self._zone = config, zone
        self._decoder: LinkDecoder = previous._decoder if previous else LinkDecoder(config, zone)
        self._decoder.set_fields(layout.columns.selection)
        self._has_history: bool = bool(previous and (previous._has_history or previous._has_links))
        self._has_links: bool = False  # in this file, since it was opened
        previous_header = list(previous.layout.columns.header) if previous else []
        self._must_fit = not self._has_history or (
            bool(previous_header) and previous_header != list(layout.columns.header)
        )

    def decode_rows(self, rows: Rows, has_full_sample: bool) -> DecodedLinks:
        """Until a row gives a link, the formats may be inferred again from each batch."""
        if self._has_links or not len(rows.positions):
            return self._decoder.decode_rows(rows)
        if self._must_fit or not _has_valid_rows(decoded := self._decode_copy(rows)):
            try:
                self._fit_decoder(rows, has_full_sample)
            except InputError:
                if not self._has_history:  # after a link, bad rows do not stop a run
                    raise
            decoded = self._decoder.decode_rows(rows)
        self._has_links = _has_valid_rows(decoded)
        return decoded

    def export_state(self) -> State:
        layout, columns = self.layout, self.layout.columns
        return {
            "layout": [layout.separator, layout.column_count, columns.roles, layout.first_line],
            "header": list(columns.header),
            "integer_columns": sorted(layout.integer_columns),
            "formats": self._decoder.export_state(),
            "time_options": _describe_time_options(self._config),
        }

    @classmethod
    def from_state(cls, state: State, config: InputFormatConfig, zone: tzinfo) -> LiveTable:
        """Options in `config` override `state`. An old `state` has no formats, and infers none."""
        separator, column_count, roles, first_line = state["layout"]
        header = state.get("header", ())
        names = HeaderNames(header)
        if config.count:
            roles = roles | {"count": names.get_column("--count", config.count)}
        elif config.columns is None:
            roles = {role: column for role, column in roles.items() if role != "count"}
        filter_roles = find_filter_columns(config, names, roles, column_count)
        columns = Columns(roles, header, filter_roles=filter_roles)
        integer_columns = frozenset(state.get("integer_columns", roles.values()))
        layout = Layout(separator, column_count, columns, first_line, integer_columns)
        table = cls(layout, config, zone, None)
        table._has_history, table._must_fit = True, False
        if formats := dict(state.get("formats", {})):
            if state["time_options"] != _describe_time_options(config):
                formats["times"] = table._decoder.times.export_state()
            if config.bipartite is not None:
                formats["is_bipartite"] = config.bipartite
            table._decoder.import_state(formats)
        return table

    def _decode_copy(self, rows: Rows) -> DecodedLinks:
        return self._decoder.decode_rows(replace(rows, columns=dict(rows.columns)))

    def _fit_decoder(self, rows: Rows, has_full_sample: bool) -> None:
        decoder = LinkDecoder(self._config, self._zone)
        is_sampled = rows.positions <= max(SAMPLE_LINE_COUNT, rows.positions[0] + SAMPLE_ROW_COUNT)
        sample = rows.select_rows(is_sampled.nonzero()[0])
        inferences = decoder.infer_formats(
            sample,
            self.layout.columns,
            partial(self._find_date_order, rows, has_full_sample),
        )
        decoder.reject_mixed_units(sample)
        inferences = decoder.times.detect_units_per_value(inferences)
        if self._has_history:  # a node must keep its identity
            decoder.is_bipartite = self._decoder.is_bipartite
        else:
            self.inferences = inferences
        self._decoder = decoder

    def _find_date_order(self, rows: Rows, has_full_sample: bool) -> str | None:
        texts, cause = rows.get_times().cast(pl.String), "its first dates may be day or month first"
        if self._has_history:
            with suppress(InputError):
                if date_order := infer_date_order([texts]):
                    return date_order
            return self._decoder.times.time_format.date_order
        try:
            date_order = infer_date_order([texts])
        except AmbiguousDateOrderError as error:
            raise FinishedFileError(cause, str(error)) if has_full_sample else error from None
        if has_full_sample and not date_order and texts.str.contains(_NUMERIC_DATE_PATTERN).any():
            raise FinishedFileError(cause, f"{cause}: give --time-format dmy or --time-format mdy")
        return date_order


def _has_valid_rows(decoded: DecodedLinks) -> bool:
    return bool(len(decoded.links) or decoded.links.self_loops)


def _describe_time_options(config: InputFormatConfig) -> str:
    return str([config.time_unit, config.time_format, str(config.epoch), config.decimal])
