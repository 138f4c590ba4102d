"""The checkpoint schema, and the migration from format 1."""

import dataclasses

import pytest

from streampred.checkpoint.codec import build_value, flatten_value
from streampred.checkpoint.migrations import FORMAT_VERSION, MIGRATIONS, Document, migrate_document
from streampred.checkpoint.schema import RECORD_SCHEMAS
from streampred.protocols.processor import OutputPosition


@pytest.mark.parametrize("schema", RECORD_SCHEMAS, ids=lambda schema: schema.tag)
def test_every_field_of_a_record_is_stored(schema):
    record_type = schema.record_type
    attributes = getattr(record_type, "_fields", None) or [
        field.name for field in dataclasses.fields(record_type)
    ]
    assert sorted(schema.stored_fields.values()) == sorted(attributes)


def test_tags_are_unique():
    assert len({schema.tag for schema in RECORD_SCHEMAS}) == len(RECORD_SCHEMAS)


def test_every_earlier_format_has_a_migration():
    assert list(MIGRATIONS) == list(range(1, FORMAT_VERSION))


def test_a_models_own_keys_are_not_migrated():
    model_state = {"loop": {"index": 1}, "intake": [{"source": 2}], "progress": 3}
    value = {"loop": {"index": 4, "model": model_state}}
    migrated = migrate_document(Document(value, []), 1).value
    assert migrated == {"scheduler": {"boundary_index": 4, "model": model_state}}


@pytest.mark.parametrize(
    ("published_us", "by_key", "expected"),
    [(-(2**62), {}, {}), (5, {}, {None: 5}), (-(2**62), {"x": 1, "$y": 2}, {"x": 1, "$y": 2})],
)
def test_published_windows_are_migrated(published_us, by_key, expected):
    fields = {"identity": "id", "published_us": published_us, "rejects": 3, "sinks": {}}
    value = {"$record": ["Progress", fields | {"by_key": flatten_value(by_key, [])}]}
    position = build_value(*migrate_document(Document(value, []), 1))
    assert position == OutputPosition("id", 3, {}, expected)
