"""Processors built from keyword options, and their outputs as plain values."""

from itertools import batched, groupby
from operator import itemgetter

from streampred import Forecast, Horizon
from streampred.config.loader import load_config
from streampred.config.schema import COMMAND_OPTIONS
from streampred.data.source_batch import SourceBatch
from streampred.processing.processor_factory import ProcessorFactory
from streampred.protocols.processor import ClockWarning, RejectedBatch, ScoredWindow
from streampred.times.durations import SECOND_US
from support.streams import make_links, to_plain

WALL_START_S = 1_800_000_000


def create_factory(**options):
    return ProcessorFactory(load_config(options, COMMAND_OPTIONS["run"]))


def select_forecasts(outputs):
    return [to_plain(output) for output in outputs if isinstance(output, Forecast)]


class LiveDriver:
    """Feeds a processor as the runner does for a live source, with a simulated wall clock."""

    def __init__(self, partition_count=1, **options):
        factory = create_factory(**{"window": "1h", "model": "ewma", "lateness": 60} | options)
        self.processor = factory.create_processor()
        limits = self.processor.compute_live_limits(factory.config.runtime)
        self.processor.select_source("test", limits)
        self.partitions, self.wall_s = list(range(partition_count)), WALL_START_S
        self.forecasts, self.scored_starts, self.rejects, self.warnings = [], [], [], []

    @property
    def starts(self):
        return [forecast[0] for forecast in self.forecasts]

    @property
    def stats(self):
        return self.processor.get_stats()

    def add_batch(self, links_by_partition=None, **fields):
        links = {
            index: make_links(rows) for index, rows in (links_by_partition or {}).items() if rows
        }
        fields = {"active_partitions": self.partitions, "wall_us": self._get_wall_us()} | fields
        self.processor.add_batch(SourceBatch(links, **fields))
        self._collect_outputs(self.processor.emit_outputs())

    def replay_links(self, links, batch_size=200):
        """Deliver `links` at once, spread over the partitions."""
        count = len(self.partitions)
        for batch in batched(links, batch_size, strict=False):
            self.add_batch({index: batch[index::count] for index in self.partitions})

    def deliver_live(self, links, true_times):
        """Deliver each link to partition 0 when the wall clock has advanced to its true time."""
        previous = true_times[0]
        for true_time, pairs in groupby(zip(true_times, links, strict=True), itemgetter(0)):
            self.wall_s, previous = self.wall_s + true_time - previous, true_time
            self.add_batch({0: [link for _, link in pairs]})

    def wait_silently(self, seconds):
        self.wall_s += seconds
        self.add_batch(drained_us=self._get_wall_us())

    def wait_idly(self, seconds):
        self.wall_s += seconds
        self.add_batch(active_partitions=[], idle_us=seconds * SECOND_US)

    def finish_stream(self):
        self._collect_outputs(self.processor.finish_stream())
        return self

    def _get_wall_us(self):
        return round(self.wall_s * SECOND_US)

    def _collect_outputs(self, outputs):
        for output in outputs:
            match output:
                case Forecast():
                    self.forecasts.append(to_plain(output))
                case Horizon():
                    self.forecasts += map(to_plain, output)
                case ScoredWindow():
                    self.scored_starts.append(output.forecast.start)
                case RejectedBatch():
                    self.rejects += output.records
                case ClockWarning():
                    self.warnings.append(output.message)
