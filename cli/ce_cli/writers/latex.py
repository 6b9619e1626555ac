"""LaTeX output."""

from typing import override

from ce_cli.writers.tables import TableWriter

_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # after \\, these would be parsed as its arguments
    | {"γ": r"$\gamma$", "·": r"$\cdot$", "Σ": r"$\Sigma$", "±": r"$\pm$", "‖": r"$\|$"}
)


class LatexWriter(TableWriter):
    """Writes `tabular` environments, whose lines are never wrapped."""

    tabulate_format = "latex_raw"
    line_separator = "\\\\\n"

    @override
    def _escape_markup(self, text: str) -> str:
        return text.translate(_ESCAPES)
