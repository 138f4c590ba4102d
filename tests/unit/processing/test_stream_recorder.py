"""What a stream records for its server: restored exactly, bounded, and free of erased nodes."""

import pickle
from collections import Counter

import numpy as np
import pytest

import streampred
from streampred.checkpoint.codec import decode_frame, encode_frame
from streampred.data.node_ids import encode_ids
from streampred.processing import window_history
from streampred.protocols.updates import RunUpdate
from streampred.runner.monitoring import StreamMonitor
from streampred.web.view_store import ViewStore
from support.processors import LiveDriver
from support.sites import HOUR, SITES
from support.streams import to_columns, to_plain

LINKS = SITES["lyon"]
VISITOR = "visitor-17"


class ServedDriver(LiveDriver):
    """Sends an update to a `ViewStore` after each batch."""

    def __init__(self, state=None, **options):
        super().__init__(**options)
        if state:
            self.processor.import_state(state)
        self._options, self._store = options, ViewStore()
        self._monitor = StreamMonitor(self.processor)
        self._collect_outputs([])

    @property
    def view(self):
        return self._store.views[None]

    def encode_checkpoint(self):
        return encode_frame(self.processor.export_state())

    def restart_run(self):
        return ServedDriver(decode_frame(self.encode_checkpoint()), **self._options)

    def describe_view(self, u="p1", v="p2"):
        view, index = self.view, self.view.forecast_index
        return {
            "status": view.status,
            "forecast": to_plain(index.forecast),
            "names": index.forecast.top(100),
            "reasons": index.explain_pair(u, v),
            "history": index.get_pair_history(u, v, view.closed_windows),
            "scores": np.nan_to_num(view.scores).tolist(),
            "weights": view.weights,
        }

    def _collect_outputs(self, outputs):
        for output in outputs:
            self._monitor.record_output(output)
        update = RunUpdate("test", "reading", 0, None, [self._monitor.collect_update()])
        self._store.apply_update(pickle.loads(pickle.dumps(update)))


class PairCounter(streampred.Model):
    """Predicts every pair that has linked, and has a weight for each."""

    def start(self, stream):
        self.counts = Counter()

    def observe(self, links):
        self.counts.update(links.to_dict())

    def predict(self, observation):
        return streampred.Prediction(dict(self.counts))

    @property
    def weights(self):
        return {" ".join(sorted(pair)): count for pair, count in self.counts.items()}


def select_links(first_hour, stop_hour):
    return [link for link in LINKS if first_hour * HOUR <= link[0] < stop_hour * HOUR]


def has_node(data, node):
    return node.encode() in data or encode_ids([node])[0].tobytes() in data


@pytest.mark.parametrize("model", ["adaptive", "persistence", PairCounter()])
def test_a_sent_forecast_is_not_modified_by_later_links(model):
    """Another thread pickles it while the processor scores the original and adds nodes."""
    driver = LiveDriver(model=model)
    monitor = StreamMonitor(driver.processor)
    driver.replay_links(select_links(0, 3.5))
    forecast = monitor.collect_update().forecast
    pickled = pickle.dumps(forecast)
    driver.replay_links([(3.5 * HOUR, VISITOR, "p1"), *select_links(3.5, 6)])
    assert forecast.start in driver.scored_starts
    assert pickle.dumps(forecast) == pickled


@pytest.mark.parametrize("model", ["adaptive", "classes", "community"])
def test_loaded_engine_scores_a_forecast_that_has_its_explanations(model, tmp_path):
    def describe_next_scored(engine):
        engine.update_many(*to_columns(select_links(6.5, 7.5)))
        forecast = scored_forecasts[-1]
        return forecast.explain("p1", "p2"), forecast.score(["p1"], ["stranger"]).tolist()

    def record_forecast(forecast, outcome):
        scored_forecasts.append(forecast)

    scored_forecasts = []
    engine = streampred.Engine("1h", model=model, on_score=record_forecast)
    engine.update_many(*to_columns(select_links(0, 6.5)))
    engine.save(tmp_path)
    reasons, scores = describe_next_scored(engine)
    assert len(reasons) > 1
    loaded = streampred.Engine.load(tmp_path, on_score=record_forecast)
    assert describe_next_scored(loaded) == (reasons, scores)


@pytest.mark.parametrize("model", ["adaptive", "classes", "community"])
def test_erasure_keeps_the_other_nodes_reasons_and_history(model):
    driver = ServedDriver(model=model)
    driver.replay_links(
        sorted(select_links(0, 6.5) + [(t, VISITOR, "p3") for t, *_ in LINKS[:250]])
    )
    history = driver.describe_view()["history"]
    assert has_node(driver.encode_checkpoint(), VISITOR)
    driver.processor.erase_node(VISITOR)
    assert not has_node(driver.encode_checkpoint(), VISITOR)
    view = driver.restart_run().describe_view()
    assert view["history"] == history
    assert len(view["reasons"]) > 1


@pytest.mark.parametrize("options", [{"step": "10m"}, {"lead": "2h"}, {"directed": True}])
def test_view_is_restored_for_other_schedules(options):
    driver = ServedDriver(model="adaptive", **options)
    driver.replay_links(select_links(0, 7.25))  # with a short step, this forecast does not train
    assert driver.describe_view()["reasons"]
    assert driver.restart_run().describe_view() == driver.describe_view()


def test_provisional_forecast_is_restored_after_a_backlog_has_ended_its_fork():
    driver = ServedDriver(model="linear")
    driver.replay_links([*select_links(0, 3.5), (3.5 * HOUR, VISITOR, "p1")])
    driver.wait_idly(HOUR)
    driver.replay_links(select_links(3.51, 3.8))
    assert driver.view.forecast_index.forecast.start == 4 * HOUR
    assert driver.restart_run().describe_view() == driver.describe_view()


def test_history_omits_the_windows_of_a_clock_that_was_set_back():
    driver = ServedDriver(model="linear")
    driver.replay_links(select_links(0, 5))
    driver.replay_links([(t + 100 * HOUR, u, v) for t, u, v in select_links(5, 9)])
    assert driver.view.scores[-1, 0] > 100 * HOUR * 1e6
    driver.replay_links([link for link in select_links(5, 20) for _ in range(5)])
    assert driver.view.status.rollback_count == 1
    assert driver.describe_view()["history"]["start"] == list(range(HOUR, 19 * HOUR, HOUR))
    assert driver.restart_run().describe_view() == driver.describe_view()


def test_suspect_clocks_are_restored():
    driver = ServedDriver()
    times = range(0, 5 * HOUR, 5)
    driver.replay_links(
        [(t + HOUR, VISITOR, f"p{t % 7}") if t % 100 == 50 else (t, "p1", "p2") for t in times]
    )
    assert driver.view.status.skewed_nodes == (VISITOR,)
    assert driver.restart_run().view.status == driver.view.status
    driver.processor.erase_node(VISITOR)
    assert not has_node(driver.encode_checkpoint(), VISITOR)


def test_expired_node_leaves_the_forecasts_of_past_windows():
    driver = ServedDriver(retain="6h")
    driver.replay_links([(0, VISITOR, "p1"), *select_links(0, 5.5)])
    assert any(driver.describe_view(VISITOR, "p1")["history"]["predicted"])
    driver.replay_links(select_links(5.5, 7.5))
    assert len(driver.view.closed_windows) > 3
    assert not any(driver.describe_view(VISITOR, "p1")["history"]["predicted"])
    assert not has_node(driver.encode_checkpoint(), VISITOR)
    assert driver.restart_run().describe_view() == driver.describe_view()


def test_expired_node_leaves_the_last_forecast_before_a_gap():
    driver = ServedDriver(model=PairCounter(), retain="30h")
    driver.replay_links([(0, VISITOR, "p1"), *select_links(0, 3)])
    driver.wait_idly(20 * HOUR)
    start = driver.view.forecast_index.forecast.start
    assert driver.view.forecast_index.get_pair(VISITOR, "p1")["listed"]
    driver.wait_idly(8 * HOUR + HOUR // 2)
    assert driver.view.forecast_index.forecast.start == start
    assert not driver.view.forecast_index.get_pair(VISITOR, "p1")["listed"]
    assert driver.view.forecast_index.get_pair("p1", "p2")["listed"]
    assert not has_node(driver.encode_checkpoint(), VISITOR)


def test_erasure_removes_a_users_weight_that_is_named_after_the_node():
    driver = ServedDriver(model=PairCounter())
    driver.replay_links([(0, VISITOR, "p1"), *select_links(0, 5.5)])
    assert f"p1 {VISITOR}" in driver.view.weights[0][1]
    driver.processor.erase_node(VISITOR)
    assert not has_node(driver.encode_checkpoint(), VISITOR)
    assert "p1 p2" in driver.restart_run().view.weights[0][1]


def test_checkpoint_has_only_the_latest_windows_of_a_large_history(monkeypatch):
    monkeypatch.setattr(window_history, "MAX_STORED_PAIRS", 500)
    driver = ServedDriver(model="persistence")
    driver.replay_links(LINKS)
    history, restarted = driver.describe_view()["history"], driver.restart_run()
    assert len(history["start"]) == len(restarted.view.scores) == 28
    assert restarted.describe_view()["history"] == {
        name: column[-4:] for name, column in history.items()
    }


def test_history_starts_with_a_server_and_continues_without_one():
    unserved = LiveDriver()
    unserved.replay_links(select_links(0, 3.5))
    served = ServedDriver(decode_frame(encode_frame(unserved.processor.export_state())))
    assert (served.view.status.window_count, len(served.view.scores)) == (2, 0)
    unserved = LiveDriver()
    unserved.processor.import_state(decode_frame(served.encode_checkpoint()))
    unserved.replay_links(select_links(3.5, 6.5))
    served = ServedDriver(decode_frame(encode_frame(unserved.processor.export_state())))
    assert served.describe_view()["history"]["start"] == [3 * HOUR, 4 * HOUR, 5 * HOUR]
