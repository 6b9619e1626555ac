"""Hashing and transformation of a `StringColumn`."""

import numpy as np

from ce_cli.readers.hashing import hash_integers
from ce_cli.readers.strings import StringColumn


def hash_strings(strings, seeds=None):
    return StringColumn.from_strings(strings).compute_hashes(seeds).tolist()


def test_hashes_are_equal_exactly_for_equal_strings():
    strings = ["", "\0", "a", "a\0", "é"]
    strings += ["x" * length + suffix for length in range(1, 26) for suffix in "ab"]
    hashes = hash_strings(strings)
    assert len(set(hashes)) == len(strings)
    assert [hash_strings([string])[0] for string in strings] == hashes
    assert hash_strings(strings[::-1]) == hashes[::-1]


def test_pairs_of_consecutive_ids_and_positions_have_distinct_hashes():
    ids = [chr(code_point) for code_point in range(48, 112)] * 64
    positions = np.arange(64).repeat(64)
    assert len(set(hash_strings(ids, hash_integers(positions)))) == 64 * 64


def test_transform_receives_each_selected_string_once():
    column = StringColumn.from_strings(["é", "a", "", "üé", "é", "b"])
    received = []

    def repeat_strings(strings):
        received.extend(strings)
        return [string * 2 for string in strings]

    transformed = column.transform_rows(column.is_non_ascii(), repeat_strings)
    assert transformed.decode_rows(np.arange(6)) == ["éé", "a", "", "üéüé", "éé", "b"]
    assert received == ["é", "üé"]
