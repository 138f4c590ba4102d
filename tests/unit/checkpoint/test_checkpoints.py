"""Frames, the state directory, and saving and loading an engine."""

import stat
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import streampred
from streampred import Engine, InputError
from streampred.checkpoint import codec
from streampred.checkpoint.directory import CheckpointDirectory
from support.streams import simulate_school, to_columns, to_csv, to_plain

LINKS = simulate_school()

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("$a\ud800é"),
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text("$a") | st.integers(), inner)
    ),
    max_leaves=8,
)


@given(
    value=values,
    array=arrays.arrays(
        st.sampled_from(["i2", "f4", "?"]), arrays.array_shapes(min_dims=0, min_side=0)
    ),
)
def test_a_frame_round_trips(tmp_path, value, array):
    (tmp_path / "frames").write_bytes(
        codec.encode_frame(value) + codec.encode_frame([array.T, np.float32(2)])
    )
    with (tmp_path / "frames").open("rb") as file:
        first, (second, scalar) = codec.read_frames(file)
    assert (first, type(scalar)) == (value, np.float32)
    np.testing.assert_array_equal(second, array.T, strict=True)


def test_any_flipped_or_missing_byte_is_detected(tmp_path):
    frame, path = codec.encode_frame({"a": np.arange(3)}), tmp_path / "frame"
    for index in range(len(frame)):
        for damaged in (
            frame[:index],
            frame[:index] + bytes([frame[index] ^ 0x80]) + frame[index + 1 :],
        ):
            path.write_bytes(damaged)
            with path.open("rb") as file:
                assert list(codec.read_frames(file)) == []


def test_a_checkpoint_is_not_affected_by_changes_during_its_write(tmp_path):
    values = np.arange(3 << 20)  # which is written in several parts
    with CheckpointDirectory(tmp_path) as directory:
        directory.replace_checkpoints({})
        directory.add_checkpoint({"values": values})
        values[::-1] = 0
    assert np.array_equal(directory.read_checkpoint()["values"], np.arange(3 << 20))


def test_a_damaged_checkpoint_falls_back_and_loses_nothing(tmp_path, caplog):
    with CheckpointDirectory(tmp_path) as directory:
        directory.replace_checkpoints({"n": 0})
        for n in (1, 2, 3):
            directory.append_entry(n)
            directory.add_checkpoint({"n": n})
        directory.append_entry(4)
    older, newer = sorted(tmp_path.glob("checkpoint-*"))
    newer.write_bytes(newer.read_bytes()[:-1])
    with max(tmp_path.glob("journal-*")).open("ab") as journal:
        journal.write(codec.encode_frame("torn")[:-3])
    with CheckpointDirectory(tmp_path) as directory:
        assert (directory.read_checkpoint(), list(directory.read_journal())) == ({"n": 2}, [3, 4])
        directory.resume_journal()
        directory.append_entry(5)
        assert (directory.read_checkpoint(), list(directory.read_journal())) == (
            {"n": 2},
            [3, 4, 5],
        )
    assert "damaged" in caplog.text
    older.write_bytes(b"")
    with pytest.raises(InputError, match=r"every checkpoint .* is damaged: restore"):
        Engine.load(tmp_path)


def test_missing_locked_mismatched_and_newer_states_are_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="no saved state"):
        Engine.load(tmp_path / "none")
    engine = Engine("1h", model="linear")
    engine.save(tmp_path)
    with CheckpointDirectory(tmp_path), pytest.raises(InputError, match="another process"):
        engine.save(tmp_path)
    with pytest.raises(InputError, match="window was 1h, not 2h"):
        Engine.load(tmp_path, window="2h")
    with pytest.raises(InputError, match=r"metrics was cn,ji.*, not cn\)"):
        Engine.load(tmp_path, metrics="cn")
    with pytest.raises(InputError, match="retain must be at least 1h"):
        Engine.load(tmp_path, retain="10m")
    with monkeypatch.context() as future:
        future.setattr(codec, "FORMAT_VERSION", codec.FORMAT_VERSION + 1)
        engine.save(tmp_path)
    with pytest.raises(InputError, match="newer streampred"):
        Engine.load(tmp_path)


def test_only_its_owner_can_read_a_state(tmp_path):
    Engine("1h").save(tmp_path / "state")
    assert {stat.S_IMODE(path.stat().st_mode) & 0o77 for path in tmp_path.rglob("*")} == {0}


def test_dates_and_runtime_settings_survive(tmp_path):
    engine = Engine(
        "1d",
        timezone="America/Santiago",
        lateness="1h",
        retain="9d",
        exclude="0..5",
        freeze_at=99.5,
    )
    engine.update(datetime(2024, 9, 7, 12, tzinfo=UTC), "a", "b")
    engine.save(tmp_path)
    loaded = Engine.load(tmp_path)
    loaded.save(tmp_path / "again")
    first, second = (
        CheckpointDirectory(path).read_checkpoint() for path in (tmp_path, tmp_path / "again")
    )
    assert first["settings"] == second["settings"]
    assert (second["lateness_us"], loaded.schedule.excluded_us) == (3600 * 10**6, [(0, 5 * 10**6)])
    assert loaded.finish()[0].start == engine.finish()[0].start


def test_a_save_in_the_middle_of_a_run_resumes_there(tmp_path, write_file):
    path, engine, forecasts = write_file(to_csv(LINKS)), Engine("1h"), []
    for forecast in engine.run(path):
        forecasts.append(forecast)
        if len(forecasts) == 5:
            break
    engine.save(tmp_path / "state")
    forecasts += Engine.load(tmp_path / "state").run(path)
    assert list(map(to_plain, forecasts)) == list(map(to_plain, Engine("1h").run(LINKS)))


def test_forgetting_equals_never_having_seen_for_a_model_without_learning():
    first, second = (Engine("1h", model="ewma", step="30m") for _ in range(2))
    first.update_many(*to_columns(LINKS[:3000]))
    second.update_many(*to_columns([link for link in LINKS[:3000] if 7 not in link[1:]]))
    assert first.forget("7")
    forecasts = [engine.update_many(*to_columns(LINKS[3000:])) for engine in (first, second)]
    assert list(map(to_plain, forecasts[0])) == list(map(to_plain, forecasts[1]))


class Doubled(streampred.Metric):
    def compute(self, table):
        return 2 * table.counts


class Scaled(streampred.Model):
    def start(self, stream):
        self.stream, self.ratios = stream, [1.0]

    def predict(self, observation):
        linked = observation.linked
        return streampred.Prediction(
            linked.pairs, linked.counts * np.mean(self.ratios), memo=linked.total
        )

    def learn(self, prediction, outcome):
        self.ratios.append(outcome.appeared.total / (prediction.memo + 1))


@pytest.mark.parametrize("options", [{"model": Scaled()}, {"metrics": ["pae", Doubled()]}])
def test_your_own_classes_are_passed_again(tmp_path, options):
    engine = Engine("1h", **{"model": "linear"} | options)
    engine.update_many(*to_columns(LINKS[:3000]))
    engine.save(tmp_path)
    with pytest.raises(InputError, match=f"as {next(iter(options))}="):
        Engine.load(tmp_path)
    forecasts = [
        each.update_many(*to_columns(LINKS[3000:]))
        for each in (Engine.load(tmp_path, **options), engine)
    ]
    assert list(map(to_plain, forecasts[0])) == list(map(to_plain, forecasts[1]))


def test_a_model_that_cannot_be_saved_or_cannot_forget_says_so(tmp_path):
    engine = Engine("1h", model=Scaled())
    engine.model.node_keys = lambda: np.array([7])
    with pytest.raises(InputError, match=r"'node_keys'.*its own state\(\)"):
        engine.save(tmp_path)
    with pytest.raises(InputError, match="give it a forget method"):
        engine.forget(7)
