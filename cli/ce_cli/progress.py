"""A progress line on stderr, shown only on a terminal and only for slow runs."""

import sys
import time

_INITIAL_DELAY_SECONDS = 1.0
_REDRAW_INTERVAL_SECONDS = 0.1
_BAR_WIDTH = 30
_MAX_LABEL_LENGTH = 30
_ERASE_TO_LINE_END = "\x1b[K"

# The process has one stderr, so the state of its progress line is global.
_next_draw_time = time.monotonic() + _INITIAL_DELAY_SECONDS
_is_visible = False


def report_progress(label: str, completed: float, total: float | None) -> None:
    """Redraw the progress line if a redraw is due.

    Args:
        label: The name of the input or task.
        completed: The amount of finished work, in the unit of `total`.
        total: The total amount of work. If None, `completed` is a byte count.
    """
    global _next_draw_time, _is_visible
    now = time.monotonic()
    if now < _next_draw_time or not (sys.stderr and sys.stderr.isatty()):
        return
    _next_draw_time = now + _REDRAW_INTERVAL_SECONDS
    _is_visible = True
    escaped_label = ascii(label[-_MAX_LABEL_LENGTH:])[1:-1]
    _overwrite_line(f"{escaped_label} {_format_progress(completed, total)}")


def clear_progress() -> None:
    """Erase the progress line if it is visible."""
    global _is_visible
    if _is_visible:
        _is_visible = False
        _overwrite_line("")


def _format_progress(completed: float, total: float | None) -> str:
    if not total:
        return f"{completed / 1e6:,.0f} MB"
    fraction = min(completed / total, 1)
    bar = ("#" * int(fraction * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
    return f"[{bar}] {fraction:4.0%}"


def _overwrite_line(text: str) -> None:
    print(f"\r{text}{_ERASE_TO_LINE_END}", end="", file=sys.stderr, flush=True)
