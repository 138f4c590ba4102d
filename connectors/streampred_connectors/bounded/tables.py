"""The interface of a finite table in any format, and reading tables as one stream of links."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from datetime import tzinfo
from functools import cache, partial

import polars as pl

from streampred.config import InputFormatConfig
from streampred.data import Links, RejectedRecord
from streampred.errors import InputError, log
from streampred.times import REPEATED_HOUR_ADVICE, describe_time_format
from streampred_connectors.bounded.outliers import OUTLIER_CAUSE, OutlierDetector
from streampred_connectors.bounded.time_scanner import TimeScanner
from streampred_connectors.decoding.amounts import expand_connection_events, repeat_links
from streampred_connectors.decoding.id_checks import IdChecker
from streampred_connectors.decoding.link_decoder import DecodedLinks, LinkDecoder
from streampred_connectors.decoding.rows import EMPTY_FIELD_REASON, Rows
from streampred_connectors.inference.columns import Columns

SAMPLE_ROW_COUNT = 1000

_DECODER_THREAD_COUNT, _PREFETCHED_TASK_COUNT = 3, 4

type ReadTask = Callable[[], Rows]
type OnProgress = Callable[[float], None] | None
type OnRejects = Callable[[list[RejectedRecord]], None] | None

_MAX_CACHED_READERS = 100


class TableReader(ABC):
    """A finite table. The constructor reads its first rows into `sample` and infers `columns`."""

    format_name: str
    position_unit = "line"  # names a row's position in error messages
    columns: Columns | None = None  # None if the table has no rows
    sample: Rows

    @abstractmethod
    def create_tasks(self, on_progress: OnProgress = None) -> Iterator[ReadTask]:
        """Yield a thread-safe task for each batch of rows. Every call restarts at the first row."""


def run_tasks[T](tasks: Iterator[ReadTask], decode_rows: Callable[[Rows], T]) -> Iterator[T]:
    """Yield `decode_rows(task())` for each of `tasks` in order, and propagate any error.

    One thread advances `tasks`, which performs the I/O, and a pool runs them ahead of the caller.
    """
    reader = ThreadPoolExecutor(1, "streampred-reader")
    decoders = ThreadPoolExecutor(_DECODER_THREAD_COUNT, "streampred-decoder")

    def submit_next_task() -> Future[T] | None:
        task = next(tasks, None)
        return None if task is None else decoders.submit(lambda: decode_rows(task()))

    try:
        submissions = deque(reader.submit(submit_next_task) for _ in range(_PREFETCHED_TASK_COUNT))
        while future := submissions.popleft().result():
            result = future.result()
            submissions.append(reader.submit(submit_next_task))
            yield result
    finally:
        reader.shutdown(cancel_futures=True)
        decoders.shutdown(cancel_futures=True)


class MultiTableReader:
    """Reads `tables`, each given as its display name and a function that opens it."""

    def __init__(
        self,
        tables: Sequence[tuple[str, Callable[[], TableReader]]],
        config: InputFormatConfig,
        zone: tzinfo,
    ) -> None:
        # A pipe can be opened only once, but thousands of cached samples would waste memory.
        self._tables = [
            (name, cache(open_table) if len(tables) <= _MAX_CACHED_READERS else open_table)
            for name, open_table in tables
        ]
        self._logged_inferences: list[list[str]] = []
        self._config, self._zone = config, zone
        self._id_checker: IdChecker | None = None
        self._scanner = TimeScanner(
            [open_table for _, open_table in self._tables], lambda: LinkDecoder(config, zone).times
        )
        self.outliers = OutlierDetector(is_enabled=not config.keep_outliers)
        self.skips_outliers = False  # if true, they raise no error without `on_rejects`
        self.start_lines: dict[int, int] = {}  # by table index; earlier rows are ignored
        self.rejected_count = self.filtered_count = 0
        self.detected_formats: list[dict[str, object]] = []  # the distinct formats of the tables

    def read_links(
        self, on_progress: OnProgress = None, on_rejects: OnRejects = None
    ) -> Iterator[Links]:
        """Yield batches of links in stored order. `on_progress` receives the fraction read.

        Invalid rows are passed to `on_rejects`, with their table's index as the partition.
        Without it, rows with an empty field are skipped, and any other raises `InputError`.
        Outlier timestamps raise `OutliersFoundError` at the end, and are invalid on the next call.
        """
        self.rejected_count, self.filtered_count, self.detected_formats = 0, 0, []
        self.outliers.start_pass()
        connection_events, dated_flags = [], set()
        for table_index, (name, open_table) in enumerate(self._tables):
            try:
                if (columns := (table := open_table()).columns) is None:
                    continue
                decoder = self._create_decoder(table_index, table, columns, not on_rejects)
                tasks = table.create_tasks(
                    on_progress and partial(self._report_progress, on_progress, table_index)
                )
                period_us = 0 if "state" in columns.roles else decoder.period_us
                for links, amounts, _, _ in self._handle_rejects(
                    self._decode_table(table_index, tasks, decoder, period_us),
                    table_index,
                    table.position_unit,
                    on_rejects,
                ):
                    dated_flags |= {links.style.dated} if len(links) else set()
                    if len(dated_flags) > 1:
                        raise InputError("some files have dates and others numbers: see --epoch")
                    if amounts is None:
                        yield links
                    elif "state" in columns.roles:
                        connection_events.append((links, amounts))
                    else:
                        yield from repeat_links(links, amounts, period_us)
            except InputError as error:
                error.args = (f"{name}: {error}",)
                raise
            except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
                raise InputError(
                    f"{name}: cannot be read: {str(error).splitlines()[0][:200]}"
                ) from None
        self.outliers.finish_pass()
        if connection_events:
            yield from expand_connection_events(connection_events, decoder.period_us)

    def _decode_table(
        self, table_index: int, tasks: Iterator[ReadTask], decoder: LinkDecoder, period_us: int
    ) -> Iterator[DecodedLinks]:
        """Yield the rows from the table's start line on, with known outliers as rejects."""
        start_line = self.start_lines.get(table_index, 0)
        for rows, batch in run_tasks(tasks, lambda rows: (rows, decoder.decode_batch(rows))):
            links, amounts, rejects, filtered_count = batch = decoder.finish_batch(batch)
            assert links.positions is not None
            times_us = [links.t_us]
            if period_us and amounts is not None:  # the end of an interval may be the outlier
                times_us.append(links.t_us + (amounts - 1) * period_us)
            outliers = self.outliers.check_times(times_us, links.keys)
            if outliers or start_line:
                is_retained = links.positions >= start_line
                # A row with a list of nodes has several links, but is rejected once.
                for position, time_us in dict.fromkeys(
                    (int(links.positions[row]), time_us)
                    for row, time_us in outliers.items()
                    if is_retained[row]
                ):
                    time = links.style.format_time(time_us)
                    reason = decoder.format_reason("time", time, OUTLIER_CAUSE)
                    rejects.append(rows.create_reject(rows.find_row(position), reason))
                    self.outliers.record_row(self._tables[table_index][0], position, time_us)
                is_retained[list(outliers)] = False
                self_loop_count = 0 if (rows.positions < start_line).any() else links.self_loops
                batch = DecodedLinks(
                    replace(links[is_retained], self_loops=self_loop_count),
                    None if amounts is None else amounts[is_retained],
                    [reject for reject in rejects if reject.position >= start_line],
                    filtered_count,
                )
            yield batch

    def _handle_rejects(
        self,
        batches: Iterator[DecodedLinks],
        table_index: int,
        position_unit: str,
        on_rejects: OnRejects,
    ) -> Iterator[DecodedLinks]:
        """A second pass handles only the outliers, since the first has handled the other rows."""
        skipped_count = first_position = 0
        for batch in batches:
            self.rejected_count += len(batch.rejects)
            self.filtered_count += batch.filtered_count
            rejects = batch.rejects
            if self.outliers.is_filtering:
                rejects = [reject for reject in rejects if reject.reason.endswith(OUTLIER_CAUSE)]
            for reject in rejects:
                if reject.reason.endswith(REPEATED_HOUR_ADVICE):  # a valid row is never set aside
                    raise InputError(f"{position_unit} {reject.position}: {reject.reason}")
            if on_rejects:
                on_rejects([reject._replace(partition=table_index) for reject in rejects])
            elif not (self.outliers.is_filtering and self.skips_outliers):
                for reject in rejects:
                    if reject.reason != EMPTY_FIELD_REASON:
                        advice = "" if "--" in reject.reason else "; --rejects PATH skips such rows"
                        raise InputError(
                            f"{position_unit} {reject.position}: {reject.reason}{advice}"
                        )
                    first_position = first_position or reject.position
                skipped_count += len(rejects)
            yield batch
        if skipped_count:
            log.warning(
                "%s: skipped %d row(s) with an empty node or time, the first on %s %d; --missing"
                " lists the ids that count as empty",
                self._tables[table_index][0],
                skipped_count,
                position_unit,
                first_position,
            )

    def _create_decoder(
        self, table_index: int, table: TableReader, columns: Columns, quotes_values: bool
    ) -> LinkDecoder:
        """Return a decoder fitted to the table's sample, and log what was inferred."""
        # One checker compares the ids of all tables, and does not repeat a warning in a later pass.
        self._id_checker = self._id_checker or IdChecker(self._config, quotes_values=quotes_values)
        decoder = LinkDecoder(
            self._config, self._zone, quotes_values=quotes_values, id_checker=self._id_checker
        )
        decoder.times.choose_occurrences = partial(self._scanner.choose_occurrences, table_index)
        find_date_order = partial(self._scanner.find_date_order, table_index)
        inferences = decoder.infer_formats(table.sample, columns, find_date_order)
        if inferences and inferences not in self._logged_inferences:
            self._logged_inferences.append(inferences)
            log.info("%s: reading %s", self._tables[table_index][0], ", and ".join(inferences))
        description = {
            "format": table.format_name,
            "columns": columns.format_roles(),
            "times": describe_time_format(decoder.times.time_format),
            "bipartite": decoder.is_bipartite,
        }
        if description not in self.detected_formats:
            self.detected_formats.append(description)
        return decoder

    def _report_progress(
        self, on_progress: Callable[[float], None], table_index: int, table_fraction: float
    ) -> None:
        on_progress((table_index + table_fraction) / len(self._tables))
