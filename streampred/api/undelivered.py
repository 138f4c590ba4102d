"""Saving and erasing the forecasts that an exception kept an engine from returning."""

from dataclasses import replace
from typing import Any

from streampred.data import Forecast, Names, State, encode_user_and_item

# States before format 5 have only the first four.
_ATTRIBUTES = (
    *("style", "directed", "hubs_skipped", "key", "keeps_self_loops", "max_candidates"),
    *("issued_us", "lead_us", "lead_index", "has_issued_at"),
)


def export_forecast(forecast: Forecast) -> State:
    names, prediction = forecast.names, forecast.prediction.drop_model_data()
    return {
        "period_us": [forecast.start_us, forecast.end_us],
        "prediction": prediction,
        "names": names.get_labels(prediction.pairs.nodes) if names.has_string_ids else None,
    } | {name: getattr(forecast, name) for name in _ATTRIBUTES}


def import_forecast(state: State) -> Forecast:
    names, (start_us, end_us) = Names(), state["period_us"]
    if state["names"] is not None:
        names.add_labels(state["names"])
    attributes = {name: state[name] for name in _ATTRIBUTES if name in state}
    return Forecast(start_us, end_us, state["prediction"], names, **attributes)


def drop_node(forecast: Forecast, node: Any) -> Forecast:
    """Return a copy of `forecast` without the pairs of `node`."""
    prediction, _ = forecast.prediction.drop_nodes(encode_user_and_item(node))
    names = forecast.names.select_nodes(prediction.pairs.nodes)
    return replace(forecast, prediction=prediction, names=names)
