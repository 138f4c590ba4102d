"""Column names, and the words that indicate a role."""

import re
from collections.abc import Callable, Collection, Sequence

from streampred.errors import InputError

# In descending order of priority.
TIME_WORD_TIERS = [
    {"timestamp", "ts", "t", "unixtime", "datetime", "epoch"},
    {"time"},
    {"date", "created", "sent", "when", "at"},
]
EXPLICIT_TIME_WORDS = TIME_WORD_TIERS[0] | TIME_WORD_TIERS[1]
START_WORDS = {"start", "begin", "onset", "started", "starttime", "tstart"}
END_WORDS = {"end", "stop", "finish", "terminus", "ended", "endtime", "tend"}
DURATION_WORDS = {"duration", "length", "dur"}
AMOUNT_WORDS = {
    "weight",
    "w",
    "count",
    "links",
    "rating",
    "score",
    "value",
    "amount",
    "label",
    "sign",
    "rssi",
}

# A trip or a flow has more names for its two ends than an interval.
DEPARTURE_WORDS = START_WORDS | {"pickup", "departure", "depart", "dep", "checkout", "first"}
ARRIVAL_WORDS = END_WORDS | {"dropoff", "arrival", "arrive", "arr", "return", "last"}
# Beside `time`, each of these names a length of time.
ELAPSED_WORDS = {
    *DURATION_WORDS,
    *("air", "average", "avg", "cpu", "cycle", "delay", "driving", "dwell", "elapsed", "flight"),
    *("handle", "handling", "hold", "idle", "journey", "latency", "lead", "load", "processing"),
    *("queue", "reaction", "response", "ride", "ring", "run", "running", "spent", "taken", "talk"),
    *("total", "transit", "travel", "trip", "turnaround", "wait", "waiting", "walking", "wrap"),
}
COORDINATE_WORDS = {"lat", "latitude", "lng", "lon", "long", "longitude"}

_CAMEL_CASE_PATTERN = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=Time\b)")
# The first word of a name that is written without a separator, such as srcaddr or PULocationID.
_COMPOUND_PATTERN = re.compile(
    r"\b(src|dst|dest|source|pu|do|start|end|trip)"
    r"(?=(?:addr|address|ip|port|host|location|station|duration)(?:id)?\b)"
    r"|\b(dep|arr|talk|travel|trip)(?=time\b)"
)
_ABBREVIATIONS = frozendict(
    {
        **dict.fromkeys(("sa", "saddr", "sip", "s ip", "orig h", "id orig h"), "src ip"),
        **dict.fromkeys(("da", "daddr", "dip", "d ip", "resp h", "id resp h"), "dst ip"),
        **dict.fromkeys(("sport", "id orig p"), "src port"),
        **dict.fromkeys(("dport", "id resp p"), "dst port"),
        **dict.fromkeys(("stime", "s time"), "start time"),
        **dict.fromkeys(("etime", "e time", "ltime"), "end time"),
    }
)


class ColumnNameError(InputError):
    """An option names a column that the input does not have."""


class HeaderNames:
    """Column names, searchable by their lowercase words: sourceId has `source` and `id`."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.words = list(map(_split_words, names))

    def get_column(self, option: str, name: str) -> int:
        """Return the index of the column `name`, given for `option`. Exact case has priority."""
        if not self.names:
            raise ColumnNameError(
                f"{option} names a column, but there is no header: give --columns"
            )
        for normalize_case in (str, str.casefold):
            names = list(map(normalize_case, self.names))
            if names.count(normalize_case(name)) == 1:
                return names.index(normalize_case(name))
        raise ColumnNameError(f"{option} {name!r} is not the name of one column among {self}")

    def find_columns(
        self, words: Collection[str], is_eligible: Callable[[int], bool] = lambda _: True
    ) -> list[int]:
        """Return the eligible columns whose name has any of `words`, preferring one-word names."""
        matches = [
            column
            for column, column_words in enumerate(self.words)
            if any(word in words for word in column_words) and is_eligible(column)
        ]
        return list(filter(self.is_one_word, matches)) or matches

    def has_word(self, column: int, words: Collection[str]) -> bool:
        return bool(self.names) and any(word in words for word in self.words[column])

    def is_one_word(self, column: int) -> bool:
        return len(self.words[column]) == 1 or self.names[column].lower() in TIME_WORD_TIERS[0]

    def is_id_column(self, column: int) -> bool:
        return self.has_word(column, {"id", "node", "zone", "station"})

    def is_user_item_pair(self, u: int, v: int) -> bool:
        return bool(self.names) and "user" in self.words[u] and "item" in self.words[v]

    def describe_column(self, column: int) -> str:
        return repr(self.names[column][:40]) if self.names else f"column {column + 1}"

    def __str__(self) -> str:
        return ", ".join(name[:40] for name in self.names[:20])


def _split_words(name: str) -> list[str]:
    text = " ".join(re.findall(r"[a-z]+|\d+", _CAMEL_CASE_PATTERN.sub(" ", name).lower()))
    text = re.sub(r"\b(pick|drop) (up|off)\b", r"\1\2", text)
    return _COMPOUND_PATTERN.sub(r"\g<0> ", _ABBREVIATIONS.get(text, text)).split()
