"""The run's metrics for Prometheus."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import override

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streampred.web.view_store import ViewStore

# Metric type, metric name, field of `StreamView.format_status()`, help text.
_STREAM_METRICS = [
    (CounterMetricFamily, "links", "links", "Links processed"),
    (CounterMetricFamily, "late_links", "late", "Links that arrived after their window closed"),
    (CounterMetricFamily, "skewed_links", "skewed", "Links whose time disagreed with the others"),
    (GaugeMetricFamily, "skew_seconds", "skew_seconds", "Offset of the recent skewed links"),
    (CounterMetricFamily, "self_loops", "self_loops", "Self-loops dropped"),
    (CounterMetricFamily, "windows", "windows", "Windows scored"),
    (GaugeMetricFamily, "waiting_links", "waiting", "Links buffered ahead of the watermark"),
    (GaugeMetricFamily, "held_links", "held", "Links whose times are unconfirmed"),
    (GaugeMetricFamily, "lag_seconds", "lag_seconds", "Current time minus the latest link's time"),
    (GaugeMetricFamily, "f_score", "f_score", "Pooled F-score"),
    (GaugeMetricFamily, "precision", "precision", "Pooled precision"),
    (GaugeMetricFamily, "recall", "recall", "Pooled recall"),
]


@dataclass
class RunCollector(Collector):
    store: ViewStore

    @override
    def collect(self) -> Iterator[Metric]:
        run, sink = self.store.run_status, self.store.sink_status
        statuses = [view.format_status() for view in self.store.views.values()]
        for family_type, name, field, help_text in _STREAM_METRICS:
            family = family_type(f"streampred_{name}", help_text, labels=["key"])
            for status in statuses:
                if status[field] is not None:
                    family.add_metric([status["key"] or ""], status[field])
            yield family
        yield CounterMetricFamily("streampred_rejected", "Records rejected", run.rejected_count)
        yield CounterMetricFamily("streampred_filtered", "Rows filtered out", run.filtered_count)
        yield CounterMetricFamily("streampred_alerts", "Incidents opened", run.alert_count)
        for name, help_text, value in (
            ("source_up", "Whether the source is being read", run.state == "reading"),
            ("sink_up", "Whether no write to a sink is overdue", not sink.blocked_sink),
            ("sink_blocked_seconds", "Duration of the overdue write so far", sink.blocked_s),
            ("backlog_records", "Unread records in the source topic", run.backlog),
            ("silent_seconds", "Time since the run's last update", self.store.update_age_s),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"streampred_{name}", help_text, value)
