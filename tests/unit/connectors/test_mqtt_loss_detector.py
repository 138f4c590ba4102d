"""Interpretation of the packet ids of brokers that number their messages in different ways."""

import pytest

from streampred_connectors.mqtt.loss_detector import DeliveryState, LossDetector


@pytest.mark.parametrize(
    ("is_mosquitto", "packet_ids", "expected"),
    [
        pytest.param(True, [65534, 65535, 1, 2], [], id="wraparound"),
        pytest.param(True, [65534, 2, 3, 50000], [2, 50000], id="skipped"),
        pytest.param(True, [7, 8, -7, -8, -9, -12], [12], id="resent"),
        pytest.param(True, [7, 8, 3, 4], [3], id="restored session"),
        pytest.param(False, [*range(1, 20), 30, 40], [30, 40], id="sequential"),
        pytest.param(False, [*range(1, 20), *range(1, 20), 30], [], id="reused"),
        pytest.param(False, range(1, 60000, 1000), [], id="not sequential"),
    ],
)
def test_packet_ids_that_follow_a_gap(is_mosquitto, packet_ids, expected):
    """A negative number in `packet_ids` stands for a resent message."""
    detector = LossDetector("broker", DeliveryState(is_mosquitto))
    actual = [abs(n) for n in packet_ids if detector.record_packet(abs(n), is_resent=n < 0)]
    assert actual == expected
