"""The latest forecast that a stream has emitted, with what its explanations need."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from streampred.data import Forecast, Pairs, State
from streampred.models.base import is_built_in
from streampred.models.driver import ModelDataImporter
from streampred.native import Int64s
from streampred.processing.window_scheduler import WindowScheduler
from streampred.protocols.updates import ForecastContext, WindowTotal


class CurrentForecast(NamedTuple):
    """It is stored rather than recomputed, because later links have changed the model's inputs."""

    forecast: Forecast  # of the first lead
    later_totals: Sequence[WindowTotal]
    observed: Pairs | None  # None if every window of the horizon is excluded

    @staticmethod
    def from_forecasts(
        forecasts: Sequence[Forecast], scheduler: WindowScheduler
    ) -> CurrentForecast:
        """`forecasts` are those of the latest boundary of `scheduler`."""
        first, pending = forecasts[0], scheduler.stream_state.pending
        is_pending = pending and pending[-1].forecast.issued_us == first.issued_us
        later_totals = [WindowTotal.from_forecast(forecasts[i]) for i in range(1, len(forecasts))]
        return CurrentForecast(
            first, later_totals, pending[-1].observed.pairs if is_pending else None
        )

    @staticmethod
    def from_pending(scheduler: WindowScheduler) -> CurrentForecast | None:
        """Return the latest pending forecast, for a checkpoint before format 6."""
        pending, model = scheduler.stream_state.pending, scheduler.model
        latest = [
            entry for entry in pending if entry.forecast.issued_us == pending[-1].forecast.issued_us
        ]
        if not latest or (first := latest[0].forecast).lead_index:
            return None
        trained = latest[0].training_prediction
        if trained and isinstance(model, ModelDataImporter) and is_built_in(type(model)):
            state = model.recover_model_data(trained, first.issued_us)
            plain = first.prediction.drop_model_data()
            first.prediction = model.import_model_data(plain, state, first.names)
        return CurrentForecast.from_forecasts([entry.forecast for entry in latest], scheduler)

    @staticmethod
    def from_state(state: State, scheduler: WindowScheduler) -> CurrentForecast:
        """The same forecast among the pending ones of `scheduler` gets its model data too."""
        forecast, plain = scheduler.import_forecast(state), state["prediction"]
        if state["labels"] is not None:
            forecast.names = forecast.names.select_nodes(forecast.names.get_keys())
            forecast.names.add_labels(state["labels"])
        if state["model_data"] and isinstance(model := scheduler.model, ModelDataImporter):
            forecast.prediction = model.import_model_data(
                plain, state["model_data"], forecast.names
            )
            for entry in scheduler.stream_state.pending:
                is_same_issue = entry.forecast.issued_us == forecast.issued_us
                if is_same_issue and entry.forecast.prediction.links is plain.links:
                    entry.forecast.prediction = forecast.prediction.drop_memo()
        later_totals = list(map(WindowTotal._make, state["later_totals"]))
        return CurrentForecast(forecast, later_totals, state["observed"])

    def create_context(self) -> ForecastContext:
        totals = [WindowTotal.from_forecast(self.forecast), *self.later_totals]
        return ForecastContext(totals, self.observed)

    def erase_nodes(self, node_keys: Int64s) -> CurrentForecast:
        prediction = self.forecast.prediction.erase_nodes(node_keys)
        names = self.forecast.names.drop_nodes(node_keys)
        return self._replace(
            forecast=replace(self.forecast, prediction=prediction, names=names),
            observed=self.observed and self.observed.drop_nodes(node_keys)[0],
        )

    def export_state(self, scheduler: WindowScheduler) -> State:
        """While the forecast is pending in `scheduler`, a frame stores most arrays only once."""
        forecast, prediction = self.forecast, self.forecast.prediction
        nodes, pending = prediction.pairs.nodes, scheduler.stream_state.pending
        is_pending = any(entry.forecast.prediction.pairs.nodes is nodes for entry in pending)
        needs_labels = forecast.names.has_string_ids and not is_pending
        return {
            "period_us": [forecast.start_us, forecast.end_us],
            "issued_us": forecast.issued_us,
            "prediction": prediction.drop_model_data(),
            "model_data": prediction.export_model_data(),
            "labels": forecast.names.get_labels(nodes) if needs_labels else None,
            "later_totals": list(map(list, self.later_totals)),
            "observed": self.observed,
        }
