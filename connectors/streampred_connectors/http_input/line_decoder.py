"""Decoding of JSON Lines in which each line has its own position."""

import numpy as np
import polars as pl

from streampred.data import Links
from streampred.native import FlatStrings
from streampred_connectors.decoding import id_scan
from streampred_connectors.decoding.json_scan import ScannedLines
from streampred_connectors.decoding.link_decoder import DecodedLinks
from streampred_connectors.decoding.records import RecordDecoder
from streampred_connectors.decoding.rows import Rows


class RecordLineDecoder(RecordDecoder):
    """Gives the result of `decode_records` for the lines of a text, with a smaller fixed cost."""

    def decode_lines(self, text: bytes, line_count: int, first_position: int) -> DecodedLinks:
        """`text` ends in a newline."""
        if not self._is_final:
            self._infer_fields(text.split(b"\n"), is_final=False)
        elif self._allows_plain_lines and (
            decoded := self._decode_plain_lines(text, line_count, first_position)
        ):
            return decoded
        return self._decode_rows(self._splitter.split_chunk(text, first_position))

    @property
    def _allows_plain_lines(self) -> bool:
        """Whether no option changes ids or adds a field, and decoding a time changes no state."""
        config = self._config
        changes_ids = config.split or config.missing is not None or config.normalize_ids
        has_only_links = list(self._names) == ["t", "u", "v"] and config.where is None
        return has_only_links and not changes_ids and str(self._zone) == "UTC"

    def _decode_plain_lines(
        self, text: bytes, line_count: int, first_position: int
    ) -> DecodedLinks | None:
        """The fast path, which builds no polars column of text ids. It needs every row valid."""
        if not (lines := self._splitter.scanner.scan_lines(text, line_count)):
            return None
        times, u, v = lines.read_scalars(0, True), _read_ids(lines, 1), _read_ids(lines, 2)
        if times is None or u is None or v is None:
            return None
        decoder, positions = self._link_decoder, lines.line_indices + first_position
        t_us, invalid, style = decoder.times.decode_times(Rows({"t": times}, positions), times)
        if invalid is not None and np.any(invalid):
            return None
        links = Links.from_encoded_times(
            *(t_us, style, u, v, positions, decoder.is_bipartite),
            keeps_self_loops=self._config.keeps_self_loops,
        )
        return decoder.finish_batch(DecodedLinks(links.drop_integer_labels(), None, [], 0))


def _read_ids(lines: ScannedLines, field: int) -> FlatStrings | pl.Series | None:
    """Return the column `field` if it has only integers, or only text that needs no decoding."""
    if strings := lines.read_flat_strings(field):
        traits = id_scan.scan_flat_ids(strings)
        is_plain = traits.valid_ids and not (traits.has_spaces or traits.has_syntax)
        return strings if is_plain else None
    ids = lines.read_scalars(field, allows_floats=False)
    return ids if ids is not None and ids.dtype == pl.Int64 and not ids.has_nulls() else None
