"""Replay of a pipe."""

import io
import random
import sys
from types import SimpleNamespace

import pytest

from ce_cli.limits import MIB
from ce_cli.readers.source import Source

DATA = b"0" + random.Random(0).randbytes(6 * MIB)


@pytest.fixture
def pipe(monkeypatch):
    buffer = io.BytesIO(DATA)
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=buffer))
    return buffer


@pytest.mark.parametrize("size", [MIB, 5 * MIB])
def test_streams_keep_their_offsets_without_reading_ahead(pipe, size):
    source = Source("-")
    first, second = source.open_stream(), source.open_stream()
    assert first.read(size) == DATA[:size]
    assert pipe.tell() == size
    assert second.read(size + 9) == DATA[: size + 9]
    assert first.read(len(DATA)) == DATA[size:]
    assert source.open_stream().read(len(DATA)) == DATA


def test_limit_replay_drops_only_a_large_recording(pipe):
    source = Source("-")
    source.limit_replay()
    stream = source.open_stream()
    assert stream.read(4 * MIB) == DATA[: 4 * MIB]
    assert source.can_replay
    assert stream.read(len(DATA)) == DATA[4 * MIB :]
    assert not source.can_replay


def test_enable_replay_overrides_limit_replay(pipe):
    source = Source("-").enable_replay()
    source.limit_replay()
    assert source.open_stream().read(len(DATA)) == source.open_stream().read(len(DATA)) == DATA


def test_streams_share_one_temporary_file(pipe):
    source = Source("-")
    file = source.open_stream().to_file()
    assert file.read() == DATA
    assert source.open_stream().to_file() is file
