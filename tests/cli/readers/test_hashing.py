"""Hash-based key lookup, compared with Python's dict."""

import numpy as np
import pytest

from ce_cli.readers.hashing import HashIndex, KeyEncoder, find_first_occurrences, hash_integers


@pytest.mark.parametrize("key_count", [1, 50, 90_000])
def test_key_encoder_assigns_codes_in_order_of_first_occurrence(key_count):
    keys = np.random.default_rng(key_count).integers(key_count, size=150_000)
    encoder, expected_codes = KeyEncoder(), {}
    for batch in np.array_split(keys, 7):
        codes = encoder.encode_hashes(
            hash_integers(batch), lambda rows, batch=batch: map(str, batch[rows])
        )
        expected = [expected_codes.setdefault(key, len(expected_codes)) for key in batch.tolist()]
        assert codes.tolist() == expected
    assert encoder.keys == list(map(str, expected_codes))


@pytest.mark.parametrize("first_hash", [0, 2**64 - 300], ids=["first slot", "last slot"])
def test_index_finds_all_hashes_that_collide_in_one_slot(first_hash):
    hashes = np.uint64(first_hash) + np.arange(300, dtype=np.uint64)
    index = HashIndex(hashes[:200].copy())
    assert index.find_indices(hashes).tolist() == [*range(200), *[-1] * 100]
    assert not index.has_duplicates()


def test_index_detects_and_finds_frequently_duplicated_hashes():
    index = HashIndex(hash_integers(np.arange(200_000) % 2))
    assert index.has_duplicates()
    assert (index.find_indices(hash_integers(np.arange(2))) % 2).tolist() == [0, 1]


def test_first_occurrences_are_found_in_long_runs():
    first_rows, inverse = find_first_occurrences(np.repeat([7, 3, 7, 5], 20))
    assert first_rows.tolist() == [0, 20, 60]
    assert inverse.tolist() == [0] * 20 + [1] * 20 + [0] * 20 + [2] * 20
