"""The search for node ids, which ignores case, accents, Unicode form and surrounding spaces."""

import unicodedata
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from streampred.data.id_spellings import fold_id
from streampred.protocols.updates import NodeChanges

_SCHEMA = pl.Schema({"key": pl.Int64, "id": pl.String, "folded": pl.String})
_MAX_CHUNKS = 64
# Letters that Unicode does not decompose into a base letter and an accent.
_BASE_LETTERS = str.maketrans(
    dict(zip("øłđðħ\u0131\u2019", "olddhi'", strict=True)) | {"æ": "ae", "œ": "oe", "þ": "th"}
)


def fold_text(text: str) -> str:
    """Return the form in which a search text and an id are compared.

    >>> fold_text(" Zoë  MÜLLER "), fold_text("Bjørn")
    ('zoe muller', 'bjorn')
    """
    if not text.isascii():
        letters = unicodedata.normalize("NFD", fold_id(text)).translate(_BASE_LETTERS)
        text = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return " ".join(text.lower().split())


def create_id_table(ids: pl.Series) -> pl.DataFrame:
    """Return the columns `id` and `folded`."""
    rows = ids.str.contains("[^!-~]").arg_true()  # the other ids only need lower case
    folded = pl.Series(list(map(fold_text, ids.gather(rows))), dtype=pl.String)
    return pl.DataFrame({"id": ids, "folded": ids.str.to_lowercase().scatter(rows, folded)})


def search_ids(tables: list[pl.DataFrame], text: str, limit: int) -> list[str]:
    """Return the ids that contain `text`: whole matches first, and otherwise in table order."""
    folded_text = fold_text(text)
    whole_matches, partial_matches = [], []
    for table in tables:
        ids, folded = table["id"], table["folded"]
        rows = folded.str.contains(folded_text, literal=True).arg_true()
        whole_matches += ids.gather(rows.filter(folded.gather(rows) == folded_text)).to_list()
        partial_matches += ids.gather(rows.head(2 * limit)).to_list()  # a user can also be an item
    whole_matches.sort(key=lambda node: (node != text, node != text.strip()))
    return list(dict.fromkeys(whole_matches + partial_matches))[:limit]


@dataclass(frozen=True)
class NodeDirectory:
    """The nodes that a stream knows, whether or not its current forecast lists them."""

    table: pl.DataFrame = field(default_factory=_SCHEMA.to_frame)

    def apply_changes(self, changes: NodeChanges | None) -> NodeDirectory:
        if changes is None:
            return self
        added_keys, labels, removed_keys = changes
        table = self.table.clear() if removed_keys is None else self.table
        if removed_keys is not None and len(removed_keys):
            table = table.filter(~np.isin(table["key"].to_numpy(), removed_keys))
        keys = pl.Series("key", added_keys)
        ids = keys.cast(pl.String).scatter(
            added_keys.searchsorted(labels.keys), pl.Series(labels.to_list(), dtype=pl.String)
        )
        added = create_id_table(ids).insert_column(0, keys)
        return NodeDirectory(pl.concat([table, added], rechunk=table.n_chunks() >= _MAX_CHUNKS))
