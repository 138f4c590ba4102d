"""The two node columns, inferred from header names or else from values."""

from collections.abc import Callable, Collection, Sequence
from itertools import pairwise, product

from streampred.errors import InputError
from streampred.times import is_date
from streampred_connectors.inference import headers
from streampred_connectors.inference.column_sample import MIN_SIGNIFICANT_ROWS, ColumnSample
from streampred_connectors.inference.headers import HeaderNames

# The words for a source and for a target, in descending order of priority.
_NODE_WORDS = [
    (["u"], ["v"]),
    (["source", "src", "origin"], ["target", "destination", "dst", "dest", "tgt", "trg"]),
    (["from"], ["to"]),
    (["sender", "caller", "actor"], ["callee", "receiver", "recipient", "recipients"]),
    (["user"], ["item"]),
    (["head"], ["tail"]),
    (["i"], ["j"]),
    (["u"], ["i"]),
    (["a"], ["b"]),
    (["1"], ["2"]),
    (["sender"], ["to"]),
    (["client"], ["server"]),
]
# These also name times, so they name nodes only beside a word for a location.
_TRIP_WORDS = (
    ["start", "pickup", "pu", "departure", "dep"],
    ["end", "dropoff", "do", "arrival", "arr", "return"],
)
_LOCATION_WORDS = {
    *("airport", "area", "borough", "city", "dock", "id", "location", "node", "place"),
    *("station", "stop", "terminal", "zone"),
}
_ADDRESS_WORDS = {"ip", "ipv", "addr", "address", "host"}
# Among several pairs, such as src_ip and src_mac, the first of these words decides.
_QUALIFIER_TIERS = [
    {"ip", "ipv"},
    {"id"},
    _ADDRESS_WORDS,
    {"email", "number", "code"},
    _LOCATION_WORDS,
]
_MEASURE_WORDS = headers.COORDINATE_WORDS | {"port", "bytes", "packets", "pkts", "time"}

_MAX_PORT = 65_535
# The distinct values that make a column a record id: with other candidates for the nodes, without
# them, and if the other node has no repeated value either, as in a sample of a large graph.
_MIN_RECORD_IDS, _MIN_RECORD_IDS_IN_PAIR, _MIN_RECORD_IDS_IN_BOTH = 5, 10, 100


def find_named_nodes(
    header: HeaderNames, is_eligible: Callable[[int], bool] = lambda _: True
) -> tuple[int, int] | None:
    """Return the indices of the source and the target, if the names determine them."""
    for source_words, target_words in _NODE_WORDS:
        if pair := _find_matching_pair(header, source_words, target_words, is_eligible):
            return pair
        for word_pair in product(source_words, target_words):
            sources, targets = (header.find_columns({word}, is_eligible) for word in word_pair)
            if len(sources) != 1 or len(targets) != 1:
                sources, targets = (
                    list(filter(header.is_id_column, columns)) for columns in (sources, targets)
                )
            if len(sources) == len(targets) == 1 and sources != targets:
                return sources[0], targets[0]
    return _find_matching_pair(
        header,
        *_TRIP_WORDS,
        lambda column: header.has_word(column, _LOCATION_WORDS) and is_eligible(column),
    )


def assign_named_nodes(header: HeaderNames, sample: ColumnSample, roles: dict[str, int]) -> None:
    """Add the missing node roles to `roles`, if the names determine them."""
    excluded = [column for role, column in roles.items() if role not in ("u", "v")]

    def is_eligible(column: int) -> bool:
        return not (
            column in excluded
            or sample.matches_majority(column, is_date)
            # A port is a node in a table of voyages, where it is not a number.
            or (header.has_word(column, _MEASURE_WORDS) and sample.has_times(column))
            or header.has_word(column, headers.TIME_WORD_TIERS[0] - {"t"})
        )

    _assign_nodes(roles, find_named_nodes(header, is_eligible) or ())


def has_trip_nodes(header: HeaderNames, roles: dict[str, int]) -> bool:
    """Return whether the nodes are the locations of a trip or the addresses of a network flow."""
    # Contacts between host1 and host2 have no direction, and remain intervals.
    source_words = {"source", "src", "origin", "from", "client", *_TRIP_WORDS[0]}
    location_words = (_LOCATION_WORDS - {"id", "node"}) | _ADDRESS_WORDS | {"origin"}
    return "u" in roles and all(
        header.has_word(roles["u"], words) for words in (source_words, location_words)
    )


def assign_remaining_nodes(
    header: HeaderNames, sample: ColumnSample, roles: dict[str, int], candidates: Sequence[int]
) -> None:
    """Add the missing node roles to `roles`, if the unassigned `candidates` determine them."""
    if not (missing_roles := [role for role in "uv" if role not in roles]):
        return
    unassigned = [column for column in candidates if column not in roles.values()]
    addresses = list(filter(sample.has_addresses, unassigned))
    if len(addresses) == len(missing_roles) == 2 and addresses[0] in unassigned[:2]:
        _assign_nodes(roles, addresses)
        return
    if header.names:
        ports = [c for c in unassigned if header.has_word(c, {"port"}) and sample.get_integers(c)]
        if len(ports) == 1 and len(missing_roles) == 2:
            return
        _assign_nodes(roles, unassigned)
        _assign_nodes(roles, [column for column in unassigned if header.names[column]])
    elif "t" not in roles or (roles["t"] == 1 and not sample.has_row_numbers(0)):
        _assign_nodes(roles, unassigned)
    else:
        _assign_nodes(roles, _find_leading_nodes(sample, unassigned))
    if {"u", "v"} <= roles.keys():
        has_alternatives = len(unassigned) > len(missing_roles)
        for role in missing_roles:
            other_node = roles["v" if role == "u" else "u"]
            if _has_record_ids(sample, roles[role], other_node, has_alternatives):
                name = header.describe_column(roles[role])
                raise InputError(
                    f"cannot infer which columns hold the nodes: {name} has a new value on every"
                    " row, like a record id: give --columns, such as t,u,v or t,_,u,v"
                    + (", or --source and --target" if header.names else "")
                )


def describe_unread_recipients(header: HeaderNames, target: int) -> tuple[str, ...]:
    """Return a phrase to be logged if a mail log has more recipients than those in `target`."""
    columns = header.find_columns({"cc", "bcc"}, lambda column: column != target)
    if not columns or not header.has_word(target, {"to", "recipient", "recipients", "receiver"}):
        return ()
    unread_names = " or ".join(map(header.describe_column, columns))
    return (
        f"only the recipients in {header.describe_column(target)}, not those in {unread_names}"
        " (see --target)",
    )


def _assign_nodes(roles: dict[str, int], candidates: Sequence[int]) -> None:
    """Add the missing node roles if exactly that many `candidates` are unassigned."""
    missing_roles = [role for role in "uv" if role not in roles]
    unassigned = [column for column in candidates if column not in roles.values()]
    if len(unassigned) == len(missing_roles):
        roles |= zip(missing_roles, unassigned, strict=True)


def _find_matching_pair(
    header: HeaderNames,
    source_words: Collection[str],
    target_words: Collection[str],
    is_eligible: Callable[[int], bool],
) -> tuple[int, int] | None:
    """Return the best two columns whose other words are equal, as in src_ip and dst_ip."""
    sources, targets = (
        [
            (column, frozenset(header.words[column]).difference(words))
            for column in range(len(header.names))
            if header.has_word(column, words) and is_eligible(column)
        ]
        for words in (source_words, target_words)
    )
    ranked_pairs = sorted(
        (_rank_qualifiers(qualifiers), (source, target))
        for (source, qualifiers), (target, target_qualifiers) in product(sources, targets)
        if qualifiers == target_qualifiers and source != target
    )
    best_pairs = [pair for rank, pair in ranked_pairs if rank == ranked_pairs[0][0]]
    return best_pairs[0] if len(best_pairs) == 1 else None


def _rank_qualifiers(qualifiers: frozenset[str]) -> tuple[int, int]:
    if qualifiers <= {"id"}:
        return -1, len(qualifiers)
    tiers = (tier for tier, words in enumerate(_QUALIFIER_TIERS) if qualifiers & words)
    tier = next(tiers, None)
    return (len(_QUALIFIER_TIERS), 0) if tier is None else (tier, len(qualifiers))


def _find_leading_nodes(sample: ColumnSample, candidates: Sequence[int]) -> Sequence[int]:
    """Return the first two `candidates`, or nothing if other columns are more like the nodes."""
    if len(candidates) > 2 and sample.has_row_numbers(candidates[0]):
        candidates = candidates[1:]
    if len(candidates) < 3:
        return candidates
    first, second, third = candidates[:3]
    overlap, *later_overlaps = (sample.compute_overlap(*pair) for pair in pairwise(candidates))
    has_better_pair = (
        not overlap and max(later_overlaps[0], sample.compute_overlap(first, third)) > 0.3
    )
    if sample.row_count >= MIN_SIGNIFICANT_ROWS:
        has_constant = any(len(set(sample.get_values(column))) == 1 for column in (first, second))
        has_better_pair |= max(later_overlaps) > 0.3 and overlap < min(max(later_overlaps) / 4, 0.1)
        has_better_pair |= has_constant and later_overlaps[0] > 0.1
    if not overlap and not (sample.has_addresses(first) and sample.has_addresses(second)):
        has_better_pair |= any(map(sample.has_addresses, candidates))
        has_ports = [0 < max(sample.get_integers(c), default=0) <= _MAX_PORT for c in candidates]
        has_better_pair |= has_ports[:4] == [False, True, False, True]
    return () if has_better_pair else (first, second)


def _has_record_ids(
    sample: ColumnSample, column: int, other_node: int, has_alternatives: bool
) -> bool:
    """Return whether `column` has no repeated value, and shares at most half with `other_node`."""
    values, other_values = sample.get_values(column), sample.get_values(other_node)
    distinct_values = set(values)
    if len(distinct_values) < len(values) or 2 * len(distinct_values & {*other_values}) > len(
        values
    ):
        return False
    if len(set(other_values)) == len(other_values) and not has_alternatives:
        return len(values) >= _MIN_RECORD_IDS_IN_BOTH
    return len(values) >= (_MIN_RECORD_IDS if has_alternatives else _MIN_RECORD_IDS_IN_PAIR)
