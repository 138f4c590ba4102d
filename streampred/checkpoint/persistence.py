"""Saving a processor to a state directory, and restoring it from a checkpoint and a journal."""

from collections.abc import Sequence
from typing import Any

from streampred.checkpoint.directory import CheckpointDirectory
from streampred.config import RunConfig
from streampred.data import State
from streampred.errors import InputError, log
from streampred.event_time import MIN_TIME_US, DayCalendar, Schedule
from streampred.processing import KeyedProcessor
from streampred.protocols import AlertLedger, OutputPosition, Processor
from streampred.protocols.alert_history import AlertHistory
from streampred.times import format_duration, parse_instant_us


def require_checkpoint(directory: CheckpointDirectory, is_ranker: bool | None = False) -> State:
    if (state := read_checkpoint(directory, is_ranker)) is None:
        raise InputError(f"there is no saved state in {directory.path}")
    return state


def read_checkpoint(directory: CheckpointDirectory, is_ranker: bool | None = False) -> State | None:
    """Return the state in `directory`, if any. `is_ranker` is None to accept either kind."""
    if (state := directory.read_checkpoint()) and is_ranker not in (None, "ranker" in state):
        owner = "an engine: use Engine.load" if is_ranker else "a Ranker: use Ranker.load"
        raise InputError(f"the state in {directory.path} was saved by {owner}")
    return state


def get_saved_options(state: State, changes: dict[str, Any]) -> dict[str, Any]:
    """Return the options that `state` was saved with, overridden by `changes`."""
    options: dict[str, Any] = state["settings"].to_options(state["lateness_us"], changes)
    if "keyed" not in state:
        return options
    runtime, key_count = state["keyed"].runtime, len(state["keyed"].keys)
    return (
        {
            "timezones": runtime.zones,
            # The limit applied to each worker, so a run on several may have saved more keys.
            "max_keys": runtime.max_keys + (key_count if key_count > runtime.max_keys else 0),
            "retire": get_saved_expiry(state)["retire"],
        }
        | options
        | state.get("time_options", _infer_time_options(state))
        | changes
    )


def get_saved_expiry(state: State) -> dict[str, str | None]:
    """Return the options `retain` and `retire` that `state` was saved with."""
    retire_us = state.get("retire_us", state["keyed"].runtime.retire_us if "keyed" in state else 0)
    return {
        "retain": state["settings"].runtime.get("retain"),
        "retire": format_duration(retire_us) if retire_us else None,
    }


def check_calendar(state: State, calendar: DayCalendar | None) -> None:
    """Warn if `calendar` changes the type of a day that `state` has processed."""
    if "keyed" in state:
        latest_us = max((key.latest_us for key in state["keyed"].keys), default=MIN_TIME_US)
    else:
        latest_us = state["scheduler"]["clock"]["latest_us"]
    saved = state["settings"].get_calendar_state()
    if latest_us > MIN_TIME_US and (calendar or saved):
        (calendar or DayCalendar(None, {})).check_extends(saved, latest_us)


def check_alerts(state: State, config: RunConfig, ledger: AlertLedger) -> None:
    """Warn if `config` turns off the detector of `state`, and end the incidents in `ledger`."""
    if state["settings"].runtime.get("alert_rate") and config.runtime.alert_rate is None:
        ledger.end_incidents()
        log.warning(
            "the state was saved with alerts, which are now off: the detector's baselines are"
            " discarded, and %d undelivered alert(s) are kept until alerts are on again",
            len(ledger.pending),
        )


def _infer_time_options(state: State) -> dict[str, Any]:
    """Format 1 stored only the resolved origin. If that is the default, each key has its own."""
    stream = state["settings"].stream
    schedule = Schedule(stream["window"], step=stream["step"], timezone=stream["timezone"])
    is_default = parse_instant_us(stream["origin"], schedule.zone) == schedule.origin_us
    return {"origin": None} if is_default else {}


def restore_processor(
    processor: Processor, directory: CheckpointDirectory, state: State
) -> OutputPosition:
    """Import `state`, which was read from `directory`, and replay the journal after it."""
    if isinstance(processor, KeyedProcessor):
        processor.import_state(state, directory.key_store)
    else:
        processor.import_state(state)
    position: OutputPosition = state["output_position"]
    alert_history = position.alert_ledger.history  # the open incidents, before format 6
    if "alert_history" in state:
        alert_history = AlertHistory(state["alert_history"])
    for entry in directory.read_journal():
        if isinstance(entry, OutputPosition):
            position = entry
            alert_history.add_alerts(entry.alert_ledger.pending)
        else:
            processor.add_batch(entry)
    if later_entries := list(directory.read_past_damage()):
        log.warning(
            "the journal in %s is damaged. Published windows are not repeated, and a file or a"
            " topic is read again from there, but later links from MQTT or a pipe are lost",
            directory.path,
        )
    if positions := [entry for entry in later_entries if isinstance(entry, OutputPosition)]:
        position = positions[-1]  # whose history starts anew, since resolutions may be lost
    else:
        position.alert_ledger.history = alert_history
    processor.resume_output(position)
    return position


def save_processor(
    processor: Processor,
    directory: CheckpointDirectory,
    position: OutputPosition,
    undelivered: Sequence[State] = (),
) -> None:
    """Replace everything in the locked `directory` with the state of `processor`.

    `undelivered` holds the forecasts that an engine has made but not returned.
    """
    if isinstance(processor, KeyedProcessor):
        state = processor.export_state(directory.key_store)
        # The keyed state has the value of its latest batch, which `load` may have changed since.
        state["retire_us"] = processor.factory.retire_us
    else:
        state = processor.export_state()
    if undelivered:
        state["undelivered"] = list(undelivered)
    directory.replace_checkpoints(state | position.export_state())
    if "keyed" in state:
        directory.key_store.retain_frames(state["keyed"].frame_ids)
    else:  # the keys of an earlier state, which would keep their node names on disk
        directory.key_store_path.unlink(missing_ok=True)
