"""Forecast who will interact next, and how much, from a stream of links."""

# The imports are lazy, so that the command line starts without importing numba.
from streampred.version import VERSION
lazy import streampred.river as river
lazy import streampred.testing as testing
lazy from streampred.api.alert_frames import tabulate_alerts
lazy from streampred.api.anomalies import AnomalyScorer, score_anomalies
lazy from streampred.api.engine import Engine
lazy from streampred.api.feature_export import export_features
lazy from streampred.api.keyed_engine import KeyedEngine
lazy from streampred.api.periods import measure
lazy from streampred.api.prediction import predict
lazy from streampred.api.ranker import Ranker
lazy from streampred.communities.detectors import Demon, Detector, Infomap, Louvain
lazy from streampred.data.alerts import Alert
lazy from streampred.data.forecast import Forecast
lazy from streampred.data.horizon import Horizon
lazy from streampred.data.prediction import Prediction
lazy from streampred.errors import InputError
lazy from streampred.evaluation.backtest.backtest import backtest
lazy from streampred.evaluation.backtest.report import Report
lazy from streampred.evaluation.backtest.sweep import sweep
lazy from streampred.evaluation.community_study.study import study_communities
lazy from streampred.evaluation.comparison.compare import compare_models
lazy from streampred.evaluation.comparison.result import Comparison
lazy from streampred.evaluation.holdout.experiment import experiment
lazy from streampred.evaluation.inspection.summary import inspect
lazy from streampred.metrics.registry import PAPER_METRICS, Metric
lazy from streampred.models.adaptive.model import Adaptive
lazy from streampred.models.base import Model
lazy from streampred.models.baselines import Ewma, Persistence
lazy from streampred.models.community.model import Community
lazy from streampred.models.linear.classes import Classes
lazy from streampred.models.linear.model import Linear
lazy from streampred.models.seasonal import SeasonalMean, SeasonalNaive

__version__ = VERSION
__all__ = [
    "PAPER_METRICS",
    "Adaptive",
    "Alert",
    "AnomalyScorer",
    "Classes",
    "Community",
    "Comparison",
    "Demon",
    "Detector",
    "Engine",
    "Ewma",
    "Forecast",
    "Horizon",
    "Infomap",
    "InputError",
    "KeyedEngine",
    "Linear",
    "Louvain",
    "Metric",
    "Model",
    "Persistence",
    "Prediction",
    "Ranker",
    "Report",
    "SeasonalMean",
    "SeasonalNaive",
    "backtest",
    "compare_models",
    "experiment",
    "export_features",
    "inspect",
    "measure",
    "predict",
    "score_anomalies",
    "study_communities",
    "sweep",
    "tabulate_alerts",
]
