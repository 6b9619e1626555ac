"""GitHub-flavored Markdown output."""

import re
from typing import override

from ce_cli.writers.tables import TableWriter

_MARKUP_PATTERN = re.compile(
    r"[\\`*\[\]<>|~&$]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # an underscore is literal only between two alphanumerics
    r"|^[#+]|^-(?= )"  # the start of a heading or a list item
)


class MarkdownWriter(TableWriter):
    """Writes pipe tables, whose lines are never wrapped."""

    tabulate_format = "pipe"
    line_separator = "  \n"
    requires_header_row = True

    @override
    def _escape_markup(self, text: str) -> str:
        return _MARKUP_PATTERN.sub(r"\\\g<0>", text)
