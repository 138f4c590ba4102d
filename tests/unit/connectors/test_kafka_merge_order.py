"""The merging of Kafka partitions by record timestamp."""

from types import SimpleNamespace

from streampred_connectors.kafka.merging import PartitionMerger


def test_an_outlier_timestamp_does_not_delay_its_partition():
    def make_record(timestamp):
        return SimpleNamespace(timestamp=timestamp, offset=timestamp, serialized_value_size=1)

    fetched = {partition: list(map(make_record, range(partition, 200, 2))) for partition in (0, 1)}
    fetched[0][3].timestamp += 10**6
    released = PartitionMerger().merge_records(fetched, lagging=[0, 1], caught_up=[])
    assert [len(records) for records in released.values()] == [99, 99]
