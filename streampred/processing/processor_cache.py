"""The processors of many stream keys: active ones in memory, idle ones in a key state store."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace

from streampred.errors import InputError
from streampred.event_time import MAX_TIME_US
from streampred.processing.key_queue import KeyMetadata
from streampred.processing.keyed_state import ExportedKey
from streampred.processing.processor_factory import ProcessorFactory
from streampred.processing.stream_processor import StreamProcessor
from streampred.protocols import KeyStateStore

EVICTION_TIMEOUT_S = 60.0  # without a link


class DamagedKeyError(InputError):
    pass


class ProcessorCache:
    def __init__(
        self, factory: ProcessorFactory, store: KeyStateStore, clock: Callable[[], float]
    ) -> None:
        self.keys: dict[str, KeyMetadata] = {}
        self.loaded: dict[str, StreamProcessor] = {}
        self.on_load: Callable[[str, StreamProcessor], None] | None = None
        self.on_unload: Callable[[str], None] | None = None
        self.store, self._factory, self._clock = store, factory, clock
        self._active_at: dict[str, float] = {}
        self._modified_keys: set[str] = set()

    def record_activity(self, stream_key: str) -> KeyMetadata:
        """Note that the key has a link, adding the key if it is new."""
        if stream_key not in self.keys:
            self.keys[stream_key] = KeyMetadata(stream_key, self._factory.get_zone_name(stream_key))
        self._active_at[stream_key] = self._clock()
        return self.keys[stream_key]

    def load_processor(self, stream_key: str) -> StreamProcessor:
        """Return the key's processor, which counts as modified from now on."""
        if stream_key not in self.loaded:
            key, processor = self.keys[stream_key], self._factory.create_processor(stream_key)
            processor.timeline.alert_tracker.stream_key = stream_key
            if key.frame_id:
                if (state := self.store.decode_state(self.store.read_frame(key.frame_id))) is None:
                    raise DamagedKeyError(
                        f"the saved state of the key {stream_key!r} is damaged: restore the state"
                        " directory from a backup, or use a new one"
                    )
                processor.import_state(state)
                self.store.delete_frames([key.frame_id])
            self.loaded[stream_key], key.frame_id = processor, 0
            if self.on_load:
                self.on_load(stream_key, processor)
        self._modified_keys.add(stream_key)
        return self.loaded[stream_key]

    def evict_if_idle(self, stream_key: str) -> None:
        """Evict a key without recent links, or one whose model is waiting for its next link."""
        key, processor = self.keys[stream_key], self.loaded[stream_key]
        cutoff = self._clock() - EVICTION_TIMEOUT_S
        has_timed_out = key.due_us == MAX_TIME_US and processor.get_stats().link_count
        if not key.has_work and (
            has_timed_out or self._active_at.get(stream_key, cutoff) <= cutoff
        ):
            self.evict_key(stream_key)

    def evict_key(self, stream_key: str) -> None:
        frame = self.store.encode_state(self.loaded[stream_key].export_state())
        self.keys[stream_key].frame_id = self.store.write_frame(frame)
        self.store.commit_changes()
        self._unload_processor(stream_key)

    def retire_key(self, stream_key: str) -> None:
        """Drop the key. If links are already queued for it, they start it again as a new key."""
        self._unload_processor(stream_key)
        retired = self.keys.pop(stream_key)
        self._active_at.pop(stream_key, None)
        self._modified_keys.discard(stream_key)
        while retired.queue and not retired.queue[0].links:
            del retired.queue[0]
        if retired.queue:
            key = self.record_activity(stream_key)
            key.queue, key.partitions = retired.queue, retired.partitions

    def export_keys(self, modified_only: bool) -> Iterator[ExportedKey]:
        """Yield every key. Its `frame_id` then says only whether the key has a state."""
        for stream_key, key in self.keys.items():
            processor, frame = self.loaded.get(stream_key), None
            has_state = bool(processor or key.frame_id)
            if has_state and (stream_key in self._modified_keys or not modified_only):
                frame = (
                    self.store.encode_state(processor.export_state())
                    if processor
                    else self.store.read_frame(key.frame_id)
                )
            yield replace(copy(key), frame_id=int(has_state)), frame
        self._modified_keys.clear()

    def _unload_processor(self, stream_key: str) -> None:
        if self.on_unload:
            self.on_unload(stream_key)
        del self.loaded[stream_key]
