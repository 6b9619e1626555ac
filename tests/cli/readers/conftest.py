import pytest

from ce_cli.readers import memory_map


@pytest.fixture(params=[False, True], ids=["default buffers", "small buffers"])
def each_buffer_size(request, set_buffer_sizes, monkeypatch):
    """Runs a test twice: with its input in one batch, and split over many."""
    if request.param:
        set_buffer_sizes(chunk_bytes=64)
        monkeypatch.setattr(memory_map, "MAX_RESIDENT_BYTES", 64)
