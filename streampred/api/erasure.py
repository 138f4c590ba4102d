"""Erasure of nodes from a state directory."""

import time
from collections.abc import Sequence

from streampred.checkpoint import persistence
from streampred.checkpoint.directory import CheckpointDirectory
from streampred.checkpoint.key_store import SqliteKeyStateStore
from streampred.config import KEYED_ENGINE_OPTIONS, load_config
from streampred.data import encode_user_and_item
from streampred.errors import InputError
from streampred.processing import KeyedProcessor, ProcessorFactory
lazy from streampred.api.ranker import erase_saved_nodes
lazy from streampred_connectors.webhook.outbox import erase_undelivered_alerts


def erase_nodes(path: str, nodes: Sequence[str], key: str | None, model: str | None = None) -> int:
    """Erase `nodes` from one key or from all, and return how many of them were present.

    `model` names the user's model of the state, which is needed only if its hooks must run.
    """
    directory = CheckpointDirectory(path)
    if not directory.path.is_dir():
        raise InputError(f"there is no saved state in {path}")
    with directory:
        state = persistence.require_checkpoint(directory, is_ranker=None)
        if key is not None and "keyed" not in state:
            raise InputError(f"the state in {path} has no keys")
        if "ranker" in state:
            return erase_saved_nodes(directory, state, nodes)
        settings, changes = state["settings"], {}
        if settings.has_user_model:  # a built-in model is rebuilt from its saved parameters
            changes["model"] = model or settings.create_placeholder()
        options = persistence.get_saved_options(state, changes)
        if "keyed" in state:  # any worker may have had capacity for the journal's new keys
            options["max_keys"] += len(state["keyed"].keys)
        factory = ProcessorFactory(load_config(options, KEYED_ENGINE_OPTIONS))
        processor = (
            KeyedProcessor(factory, SqliteKeyStateStore(), time.monotonic)
            if "keyed" in state
            else factory.create_processor()
        )
        position = persistence.restore_processor(processor, directory, state)
        ids = [spelling for node in nodes for spelling in position.list_spellings(node)]
        if isinstance(processor, KeyedProcessor):
            erased = processor.erase_nodes(ids, key)
        else:
            erased = set(filter(processor.erase_node, ids))
        for node in ids:
            if position.alert_ledger.erase_nodes(encode_user_and_item(node).tolist(), key):
                erased.add(node)
        erased |= erase_undelivered_alerts(directory.path, ids, key)
        persistence.save_processor(processor, directory, position)
    return sum(not erased.isdisjoint(position.list_spellings(node)) for node in set(nodes))
