"""Detection of ids that are probably misread: lists, spellings, ports and missing marks."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from streampred.config import InputFormatConfig
from streampred.data import ITEM_PREFIX, Labels, Links, fold_id
from streampred.errors import log
from streampred.native import Int64s, compile_kernel
from streampred_connectors.decoding.missing import MISSING_MARKS

_LIST_SEPARATORS = ";|,\n "
_MIN_CERTAIN_LIST_COUNT = 3
_MAX_STORED_IDS, _SLOT_COUNT = 50_000, 1 << 17
_SAMPLED_ID_COUNT = 200  # the new ids that are checked in a column once no more are stored
# A dotted host or a bracketed IPv6 address, with a port that may be ephemeral.
_ENDPOINT_PATTERN = r"(?m)^([\w-]++(?:\.[\w-]++)++|\[[\w:.%]++\]):\d{4,5}$"
_MIN_EXTRA_PORT_COUNT = 10  # beyond the first port of each host
PORT_REMOVAL_COMMAND = r"sed -E 's/(\.[[:alnum:]]+|\]):[0-9.]+/\1/g'"


class ListEvidence(NamedTuple):
    separator: str
    example: str
    is_certain: bool

    def format_advice(self) -> str:
        separator = "$'\\n'" if self.separator == "\n" else f"'{self.separator}'"
        return (
            f"give --split {separator} for one link per element, or --split none to read each cell"
            " as one id"
        )


def find_list_evidence(ids: Collection[str], is_id: Callable[[str], bool]) -> ListEvidence | None:
    """Return evidence that some of the distinct `ids` are lists. `is_id` recognises any id.

    The elements of a list also occur alone, or at other indices. Those of "Smith, John" do not.
    """
    text = "".join(ids)
    for separator in filter(text.__contains__, _LIST_SEPARATORS):
        lists = {
            cell: parts
            for cell in ids
            if separator in cell
            and len(parts := [part.strip(" \r[]{}()'\"") for part in cell.split(separator)]) > 1
        }
        of_ids = [cell for cell, parts in lists.items() if all(map(is_id, filter(None, parts)))]
        if 2 * len(of_ids) >= len(lists) and len(of_ids) >= _MIN_CERTAIN_LIST_COUNT:
            return ListEvidence(separator, of_ids[0], separator != " ")
        if separator == " ":
            continue
        # A comma is common in names, and a bar in ids with a prefix, such as auth0|123.
        is_varying = separator != "," and len(set(map(len, lists.values()))) > 1
        heads = {parts[0] for parts in lists.values()}
        tails = {*parts[1:] for parts in lists.values()}
        suspects = [
            cell
            for cell, parts in lists.items()
            if is_varying
            or cell[0] + cell[-1] in ("[]", "{}")
            or any((part in heads and part in tails) or is_id(part) for part in parts)
            or all("@" in part for part in parts)
            or (separator == ";" and not any(symbol in cell for symbol in "&="))  # HTML, or a URI
        ]
        is_common = 2 * len(suspects) > len(lists) and (separator != "," or len(suspects) > 1)
        if examples := of_ids or (suspects if is_common else []):
            return ListEvidence(separator, examples[0], False)
    return None


class IdChecker:
    """Examines each distinct id once, and logs each kind of warning once.

    It stores only hashes, of a bounded number of ids. Warnings quote an id if `quotes_values`.
    """

    def __init__(self, config: InputFormatConfig, *, quotes_values: bool = False) -> None:
        self._quotes_values = quotes_values
        self._checks_spellings = not config.normalize_ids
        self._checks_lists, self._checks_marks = config.split is None, config.missing is None
        self._seen_keys = np.zeros(_SLOT_COUNT, np.int64)  # a hash set; 0 is an empty slot
        self._seen_count = self._extra_port_count = 0
        self._host_hashes: set[int] = set()
        # For users and for items: the hash of the first spelling, by the hash of the folded id.
        self._id_hashes: tuple[dict[int, int], ...] = {}, {}

    def check_links(self, links: Links) -> None:
        new_ids: list[str] = []
        for labels in links.labels:
            if ids := self._find_new_ids(labels):
                self._check_spellings(ids, is_item=bool(labels.text[0] == ITEM_PREFIX))
                new_ids += ids
        if new_ids:
            self._check_marks(new_ids)
            self._check_lists(new_ids)
            self._check_ports(new_ids)

    def _find_new_ids(self, labels: Labels) -> list[str]:
        capacity = _MAX_STORED_IDS - self._seen_count
        rows = np.empty(min(len(labels.keys), capacity or _SAMPLED_ID_COUNT), np.int64)
        row_count = _find_new_keys(labels.keys, self._seen_keys, bool(capacity), rows)
        self._seen_count += min(row_count, capacity)
        return labels.select_rows(rows[:row_count]).to_list() if row_count else []

    def _check_spellings(self, ids: list[str], is_item: bool) -> None:
        """Compare users only with users, and items only with items."""
        known_hashes, id_hashes = self._id_hashes[is_item], list(map(hash, ids))
        folded_hashes = map(hash, fold_id("\0".join(ids)).split("\0"))
        look_up = (
            known_hashes.setdefault if len(known_hashes) < _MAX_STORED_IDS else known_hashes.get
        )
        first_hashes = list(map(look_up, folded_hashes, id_hashes, strict=True))
        if first_hashes != id_hashes and self._checks_spellings:
            self._checks_spellings = False
            log.warning(
                "some ids%s differ from another only in case or Unicode form, and are separate"
                " nodes: --normalize-ids merges them",
                self._format_example(ids[np.not_equal(first_hashes, id_hashes).argmax()]),
            )

    def _check_marks(self, ids: list[str]) -> None:
        if self._checks_marks and (marks := set(MISSING_MARKS).intersection(ids)):
            self._checks_marks = False
            log.warning(
                "%r is read as a node, because it is quoted or in a typed column: if it means a"
                " missing node, list it in --missing",
                min(marks),
            )

    def _check_lists(self, ids: list[str]) -> None:
        if self._checks_lists and (evidence := find_list_evidence(ids, self._is_id)):
            self._checks_lists = False
            log.warning(
                "some ids%s look like lists of nodes: %s",
                self._format_example(evidence.example),
                evidence.format_advice(),
            )

    def _check_ports(self, ids: list[str]) -> None:
        if self._extra_port_count == _MIN_EXTRA_PORT_COUNT:
            return
        text = "\n".join(ids)
        for match in re.finditer(_ENDPOINT_PATTERN, text) if ":" in text else ():
            self._extra_port_count += hash(match[1]) in self._host_hashes
            if len(self._host_hashes) < _MAX_STORED_IDS:
                self._host_hashes.add(hash(match[1]))
            if self._extra_port_count == _MIN_EXTRA_PORT_COUNT:
                log.warning(
                    "some ids%s are host:port, so each port of a host is a separate node: for one"
                    " node per host, pass the text through %s",
                    self._format_example(match[0]),
                    PORT_REMOVAL_COMMAND,
                )
                return

    def _is_id(self, text: str) -> bool:
        folded_hash = hash(fold_id(text))
        return any(folded_hash in hashes for hashes in self._id_hashes)

    def _format_example(self, node: str) -> str:
        return f", such as {node[:60]!r}," if self._quotes_values else ""


@compile_kernel
def _find_new_keys(keys: Int64s, slots: Int64s, stores_keys: bool, rows: Int64s) -> int:
    """Fill `rows` with the indices of the `keys` that are not in `slots`, and return how many."""
    row_count = 0
    for i in range(len(keys)):
        key = keys[i] or -1 << 63
        slot = (key * 0x5851F42D4C957F2D >> 40) & (_SLOT_COUNT - 1)
        # Testing two slots at once makes the branch predictable for nearly every known key.
        if (slots[slot] == key) | (slots[(slot + 1) & (_SLOT_COUNT - 1)] == key):
            continue
        while slots[slot] != key and slots[slot]:
            slot = (slot + 1) & (_SLOT_COUNT - 1)
        if not slots[slot]:
            if row_count == len(rows):
                break
            if stores_keys:
                slots[slot] = key
            rows[row_count] = i
            row_count += 1
    return row_count
