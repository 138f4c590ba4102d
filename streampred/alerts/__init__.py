"""Anomaly scores of links, and alerts on what departs from a forecast."""

lazy from streampred.alerts.detector import AlertDetector
