"""Decoding of one request's body, in which every row has its own position."""

from copy import deepcopy
from datetime import tzinfo

from streampred.config import InputFormatConfig
from streampred.data import RejectedRecord, State
from streampred_connectors.decoding.link_decoder import DecodedLinks
from streampred_connectors.http_input.body import convert_arrays, split_body
from streampred_connectors.http_input.line_decoder import RecordLineDecoder


class BodyDecoder:
    """Only a request that has a link can change the inferred fields."""

    def __init__(self, config: InputFormatConfig, zone: tzinfo, name: str) -> None:
        self._decoder = RecordLineDecoder(config, zone, name)
        columns = config.columns.split(",") if isinstance(config.columns, str) else config.columns
        default_roles = self._decoder.export_state()["fields"]
        self._array_roles = [role.strip().lower() for role in columns or default_roles]

    def decode_body(
        self, body: bytes, is_json_lines: bool, first_position: int
    ) -> tuple[DecodedLinks, int]:
        """Return the links and rejects in `body`, and its number of rows."""
        state = self._decoder.export_state()
        text, row_count = split_body(body, is_json_lines, state["fields"].values())
        text, invalid_arrays = convert_arrays(text, row_count, self._array_roles, state["fields"])
        reason = f"an array must have the elements {', '.join(self._array_roles)}"
        rejects = [
            RejectedRecord.from_bytes(0, first_position + index, reason, line)
            for index, line in invalid_arrays.items()
        ]
        decoder = self._decoder if state["is_final"] else deepcopy(self._decoder)
        decoded = decoder.decode_lines(text, row_count, first_position)
        if len(decoded.links):
            self._decoder = decoder
        rejects = sorted(rejects + decoded.rejects, key=lambda reject: reject.position)
        return decoded._replace(rejects=rejects), row_count

    def export_state(self) -> State:
        return self._decoder.export_state()

    def import_state(self, state: State) -> None:
        self._decoder.import_state(state)
