"""A generated table gives the same outcome in every format, and never a wrong loss."""

import math
import re
from collections import Counter

import pytest

import tables
from processes import INTERNAL_ERROR_PHRASE


def classify_outcome(ce, path, expected_loss):
    def is_correct(result):
        is_success = result.exit_code == 0
        return is_success and math.isclose(float(result.stdout), expected_loss, rel_tol=1e-9)

    result = ce.run_command(f"loss {path} -f value")
    if result.exit_code == 0:
        return "first try" if is_correct(result) else "wrong"
    assert INTERNAL_ERROR_PHRASE not in result.stderr, result.stderr
    suggestions = re.findall(r"^  ce (.+)$", result.stderr, re.MULTILINE)
    is_resolved = any(is_correct(ce.run_command(command)) for command in suggestions)
    return "suggested" if is_resolved else "unresolved"


def test_no_table_is_misread_and_most_need_no_option(ce):
    outcomes = {}
    for seed in range(400):
        table = tables.generate_table(seed)
        path = tables.write_table(table.columns, tables.FORMATS[seed % len(tables.FORMATS)])
        outcomes[seed] = classify_outcome(ce, path, table.loss)
    counts = Counter(outcomes.values())
    assert [seed for seed, outcome in outcomes.items() if outcome == "wrong"] == []
    assert counts["first try"] >= 0.85 * len(outcomes), counts
    assert counts["unresolved"] <= 0.02 * len(outcomes), counts


@pytest.mark.parametrize("seed", range(1000, 1025))
def test_outcome_does_not_depend_on_format_or_batch_size(ce, set_buffer_sizes, seed):
    table = tables.generate_table(seed)
    expected = classify_outcome(ce, tables.write_table(table.columns, "csv"), table.loss)
    set_buffer_sizes(chunk_bytes=900, batch_elements=200, sample_rows=1000)
    for format_name in tables.FORMATS:
        path = tables.write_table(table.columns, format_name)
        assert classify_outcome(ce, path, table.loss) == expected, format_name
