"""JSON records with more fields than a chunk has records."""

import json

import pytest

import oracle
from samples import make_predictions, write_file

LOGITS, LABELS = make_predictions(1100, 40)


def write_records(last_record_changes=None):
    records = [
        {f"logit_{index}": value for index, value in enumerate(row)} | {"label": label}
        for row, label in zip(LOGITS.tolist(), LABELS.tolist())
    ]
    changed = records[-1] | (last_record_changes or {})
    records[-1] = {key: value for key, value in reversed(changed.items()) if value is not None}
    return write_file("wide.jsonl", "\n".join(map(json.dumps, records)))


@pytest.fixture(autouse=True)
def use_small_chunks(set_buffer_sizes):
    set_buffer_sizes(8000)


def test_fields_are_read_by_name_in_any_order(ce):
    losses = ce.get_values(f"loss {write_records()} --reduction none")
    expected = [float(oracle.compute_row(LOGITS[row], LABELS[row]).loss) for row in (0, -1)]
    assert [losses[0], losses[-1]] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("value", "expected"), [("high", "'high' is not a number"), (None, "no field 'logit_7'")]
)
def test_invalid_field_is_located(ce, value, expected):
    error = ce.get_error(f"loss {write_records({'logit_7': value})}")
    assert "line 1100" in error
    assert expected in error
