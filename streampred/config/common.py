"""The value types, choices and help texts that several options share."""

from typing import Any

from streampred.config import value_types as types

# The default of a field that every function or command that reads it requires.
REQUIRED: Any = None

TEXT, BOOLEAN, PATH = types.ValueType(), types.Boolean(), types.FilePath()
DURATION, DURATION_OR_ZERO = types.TimeSpan(), types.TimeSpan(allow_zero=True)
TIMESTAMP = types.Timestamp()

MODEL_CHOICE = types.Choice(
    "model",
    (
        *("adaptive", "linear", "classes", "community"),
        *("persistence", "ewma", "seasonal_naive", "seasonal_mean"),
    ),
    pattern=r"(\w+(\.\w+)*|.+\.py):\w+(\.\w+)*",
    pattern_help="package.module:Class",
    class_name="Model",
)
METRIC_CHOICE = types.Choice(
    "metric",
    ("cn", "ji", "si", "aa", "ra", "wcn", "wsi", "waa", "wra", "pae"),
    pattern=r"pae[1-9]\d*[sl]",
    pattern_help="pae<seconds>s, pae<links>l",
    class_name="Metric",
    ignore_case=True,
)
TOTAL_CHOICE = types.Choice("total", ("constant", "learned"))
DETECTOR_CHOICE = types.Choice(
    "detector", ("louvain", "demon", "infomap"), class_name="Detector", ignore_case=True
)
FORECASTER_CHOICE = types.Choice(
    "forecaster",
    ("lv", "av", "ma", "lr"),
    pattern=r"ma([1-9]|[12]\d|3[0-2])",
    pattern_help="ma1 to ma32",
    ignore_case=True,
)
FEATURES_CHOICE = types.Choice(
    "features",
    ("all", "paper", "structural", "topological", "community", "counts"),
    ignore_case=True,
)

WINDOW_HELP = "The length of the forecast window: 90s, 15m, 1h, 1d, 1w."
MODEL_HELP = f"The model: {', '.join(MODEL_CHOICE.names)} or package.module:Class."
