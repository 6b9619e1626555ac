"""The error that the engine raises for invalid input."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

type InputName = Literal[
    "scores", "labels", "weights", "teacher", "b", "queries", "docs", "negatives"
]


class InputError(ValueError):
    """Invalid input, with its location.

    Attributes:
        reason: The message without the location. Keywords are in backticks, so that a command
            line can replace them with its own options.
        row: The index of the invalid row, from 0, or None if the error concerns no single row.
        column: The index of the invalid column, from 0, or None.
        input_name: The array that `row` and `column` index.
    """

    def __init__(
        self,
        reason: str,
        row: int | None = None,
        column: int | None = None,
        input_name: InputName = "scores",
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.row = row
        self.column = column
        self.input_name = input_name

    def __str__(self) -> str:
        indices = ", ".join(str(index) for index in (self.row, self.column) if index is not None)
        return f"{self.input_name}[{indices}]: {self.reason}" if indices else self.reason


@contextmanager
def attribute_errors_to(input_name: InputName) -> Iterator[None]:
    """Set `input_name` on any `InputError` that is raised inside the context."""
    try:
        yield
    except InputError as error:
        error.input_name = input_name
        raise
