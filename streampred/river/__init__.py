"""Estimators for River's pipelines and progressive validation. See docs/ecosystem.md."""

lazy from streampred.river.anomaly import LinkAnomalyDetector
lazy from streampred.river.classifier import LinkClassifier
lazy from streampred.river.recommender import LinkRecommender
lazy from streampred.river.transformer import PairFeatures

__all__ = ["LinkAnomalyDetector", "LinkClassifier", "LinkRecommender", "PairFeatures"]
