"""The keys of --by: distinct values stay apart, and the spellings of one value merge."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ce_cli.datasets.group_keys import join_cells, split_key
from samples import write_file


def write_rows(path, *rows):
    """Write a JSON Lines file with a prediction for each dictionary of `rows`."""
    records = [
        {"logits": [len(path) + index / 8, 0.5], "label": 0} | row for index, row in enumerate(rows)
    ]
    return write_file(path, "".join(f"{json.dumps(record)}\n" for record in records))


def get_row_counts(record):
    return {group["group"]: group["rows"] for group in record["groups"]}


@given(st.lists(st.text('a", \n', max_size=5), min_size=2, max_size=3))
def test_key_determines_its_cells(cells):
    assert split_key(join_cells(cells)) == cells


def test_cells_that_contain_the_separator_stay_apart(ce):
    rows = [{"u": "a, b", "v": "c"}, {"u": "a", "v": "b, c"}, {"u": "a", "v": "b"}]
    first = ce.get_json(f"loss {write_rows('a.jsonl', *rows)} --by u,v")
    assert get_row_counts(first) == {'"a, b", c': 1, 'a, "b, c"': 1, "a, b": 1}
    second = ce.get_json(f"loss {write_rows('bb.jsonl', rows[1])} --by u,v")
    total = ce.get_json("merge", json.dumps([first, second]))
    assert get_row_counts(total) == {'"a, b", c': 1, 'a, "b, c"': 2, "a, b": 1}


def test_unquoted_key_of_an_older_result_merges_unless_it_is_ambiguous(ce):
    rows = [{"u": "a, b", "v": "c"}, {"u": "a", "v": "b, c"}]
    older = ce.get_json(f"loss {write_rows('a.jsonl', rows[0])} --by u,v")
    older["group_sums"]["keys"] = ["a, b, c"]
    newer = ce.get_json(f"loss {write_rows('bb.jsonl', rows[0])} --by u,v")
    assert get_row_counts(ce.get_json("merge", json.dumps([older, newer]))) == {'"a, b", c': 2}
    newer = ce.get_json(f"loss {write_rows('bb.jsonl', *rows)} --by u,v")
    assert "older result" in ce.get_error("merge", json.dumps([older, newer]))


@pytest.mark.parametrize("by", ["u", "u,v"])
@pytest.mark.parametrize(
    ("first", "second", "group_count"),
    [
        (1, 1.0, 1),
        (-3.0, -3, 1),
        ("2.00", 2, 1),
        (True, "True", 1),
        ("01", "1", 2),
        ("3.1", "3.10", 2),
        (100, 1, 2),
    ],
)
def test_spellings_group_alike_in_one_file_and_in_shards(ce, by, first, second, group_count):
    rows = [{"u": first, "v": "x"}, {"u": second, "v": "x"}]
    paths = [write_rows("a.jsonl", rows[0]), write_rows("bb.jsonl", rows[1])]
    total = ce.get_json("merge", "".join(ce(f"loss {path} --by {by} -f json") for path in paths))
    assert len(total["groups"]) == group_count
    write_file("all.csv", f"z0,z1,label,u,v\n1.5,0.5,0,{first},x\n2.5,0.5,0,{second},x\n")
    assert len(ce.get_json(f"loss all.csv --columns 1,2 --by {by}")["groups"]) == group_count


def test_separate_spellings_in_an_older_result_are_summed(ce):
    older = ce.get_json(f"loss {write_rows('a.jsonl', {'u': 1}, {'u': 2})} --by u")
    older["group_sums"]["keys"] = ["1", "1.0"]
    newer = ce.get_json(f"loss {write_rows('bb.jsonl', {'u': 1})} --by u")
    assert get_row_counts(ce.get_json("merge", json.dumps([older, newer]))) == {"1": 3}


def test_sequences_of_different_shards_stay_apart_in_a_key_of_several_fields(ce):
    paths = [write_rows(path, {"doc": "d", "v": "x"}) for path in ("a.jsonl", "bb.jsonl")]
    options = "--sequence-column doc --by v,sequence -f json"
    total = ce.get_json("merge", "".join(ce(f"loss {path} {options}") for path in paths))
    assert get_row_counts(total) == {"x, 0": 1, "x, 1": 1}
