"""The conversion of a stream's predictions to forecasts."""

from collections.abc import Mapping, Sequence

from streampred.data import Forecast, Prediction, State
from streampred.event_time import Period
from streampred.metrics import log_hub_warning
from streampred.models.base import StreamContext
from streampred.processing.stream_state import StreamState
from streampred.times import TimeStyle


class ForecastFactory:
    def __init__(self, context: StreamContext, stream_state: StreamState) -> None:
        self._context, self._stream_state = context, stream_state
        self.style: TimeStyle | None = None  # that of the stream's first link

    def create_forecasts(
        self,
        predictions: Sequence[Prediction],
        periods_us: Mapping[int, Period],
        issued_us: int,
        hubs_skipped: int = 0,
    ) -> list[Forecast]:
        """`periods_us` maps each prediction's lead index to its window."""
        forecasts = [
            self._create_forecast(predictions[index], periods_us[lead_index], issued_us, lead_index)
            for index, lead_index in enumerate(periods_us)
        ]
        if hubs_skipped:
            for forecast in forecasts:
                forecast.hubs_skipped = hubs_skipped
            start = forecasts[0].style.format_time(forecasts[0].start_us)
            log_hub_warning(hubs_skipped, f"window from {start}")
        return forecasts

    def import_forecast(self, state: State) -> Forecast:
        """Return the forecast of an exported `PendingForecast`, which has one lead in format 4."""
        schedule, (start_us, end_us) = self._context.schedule, state["period_us"]
        if (issued_us := state.get("issued_us")) is None:
            issued_us = schedule.get_boundary_us(schedule.find_first_starting_from(start_us))
        lead_index = state.get("lead_index", 0)
        return self._create_forecast(state["prediction"], (start_us, end_us), issued_us, lead_index)

    def _create_forecast(
        self, prediction: Prediction, period_us: Period, issued_us: int, lead_index: int
    ) -> Forecast:
        context, schedule = self._context, self._context.schedule
        return Forecast(
            *period_us,
            prediction.drop_memo(),
            self._stream_state.names,
            self.style or TimeStyle(),
            context.directed,
            keeps_self_loops=context.keeps_self_loops,
            issued_us=issued_us,
            lead_us=schedule.lead_us + lead_index * schedule.window_us,
            lead_index=lead_index,
            has_issued_at=schedule.horizon_us is not None,
            max_candidates=context.max_candidates,
        )
