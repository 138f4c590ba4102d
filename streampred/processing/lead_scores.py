"""The pooled scores of each lead of a schedule."""

from streampred.data import ErrorSums, ScoreAccumulator, State
from streampred.event_time import MIN_TIME_US, Schedule


class LeadScores:
    """`by_lead_us` is in ascending order of `Forecast.lead_us`, and `first` is its first value."""

    def __init__(self, schedule: Schedule, score_from_us: int) -> None:
        self._schedule, self.score_from_us = schedule, score_from_us
        self._set_scores([ScoreAccumulator() for _ in range(schedule.lead_count)])

    def add_window(self, lead_us: int, tally: ScoreAccumulator) -> None:
        if lead_us not in self.by_lead_us:  # the extra window of a 25-hour day
            self.by_lead_us[lead_us] = ScoreAccumulator()
        self.by_lead_us[lead_us].add_scores(tally)

    def add_empty_windows(self, first_index: int, stop_index: int, cell_count: int) -> None:
        """Add the included windows of the boundaries in `range(first_index, stop_index)`."""
        for lead_index in range(self._schedule.lead_count):
            schedule, start_index = self._schedule.select_lead(lead_index), first_index
            if self.score_from_us > MIN_TIME_US:
                start_index = max(
                    first_index, schedule.find_first_starting_from(self.score_from_us)
                )
            window_count = schedule.count_included(start_index, stop_index)
            self.by_lead_us[schedule.lead_us].add_empty_windows(window_count, cell_count)

    def export_state(self) -> State:
        first, *later = (
            {"sums": item.sums, "windows": item.windows, "errors": [*item.errors]}
            for item in self.by_lead_us.values()
        )
        return first | {"later": later}

    def import_state(self, state: State) -> None:
        self._set_scores(
            [
                ScoreAccumulator(item["sums"], item["windows"], ErrorSums(*item.get("errors", ())))
                for item in (state, *state.get("later", ()))
            ]
        )

    def _set_scores(self, scores: list[ScoreAccumulator]) -> None:
        lead_us, window_us = self._schedule.lead_us, self._schedule.window_us
        self.first = scores[0]
        self.by_lead_us = {lead_us + index * window_us: item for index, item in enumerate(scores)}
