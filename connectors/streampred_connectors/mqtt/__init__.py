"""The MQTT source and sink."""

lazy from streampred_connectors.mqtt.sink import MqttSink
lazy from streampred_connectors.mqtt.source import MqttSource

__all__ = ["MqttSink", "MqttSource"]
