"""Delivery of alerts to an HTTP receiver."""
