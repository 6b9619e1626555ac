"""Definition lists: two-column tables of terms and their paragraphs."""

from collections.abc import Sequence

from ce_cli.writers.base import TextTable


def build_definition_list(
    entries: Sequence[tuple[str, Sequence[str]]], alignments: str
) -> TextTable:
    """Return a table with a row for each paragraph, and each term next to its first paragraph.

    Args:
        entries: Pairs of a term and its paragraphs.
        alignments: "l" or "r" for each of the two columns.
    """
    rows = [
        [term if index == 0 else "", paragraph]
        for term, paragraphs in entries
        for index, paragraph in enumerate(paragraphs)
    ]
    return TextTable([], rows, alignments)
