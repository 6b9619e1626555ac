"""Runs a case and classifies what ce did with it."""

import math
import re
import shlex
from contextlib import chdir
from dataclasses import dataclass
from enum import StrEnum

from processes import INTERNAL_ERROR_PHRASE
from trap_tables.cases import Case

LOSS_TOLERANCE = 1e-6


class Outcome(StrEnum):
    CORRECT = "correct"
    CORRECT_SUGGESTION = "correct suggestion"
    WRONG_SUGGESTION = "wrong suggestion"
    NO_SUGGESTION = "no suggestion"
    SILENTLY_WRONG = "silently wrong"
    INTERNAL_ERROR = "internal error"


@dataclass(frozen=True)
class CaseResult:
    case: Case
    outcome: Outcome
    message: str

    @property
    def is_failure(self):
        """Whether the outcome counts against a threshold. An error is acceptable for a trap."""
        if self.outcome in (Outcome.CORRECT_SUGGESTION, Outcome.NO_SUGGESTION):
            return self.case.trap is None
        return self.outcome != Outcome.CORRECT

    def __str__(self):
        case = self.case
        summary = f"seed {case.seed} {case.trap or case.kind} ({case.description})"
        return f"{summary}: {self.outcome}: {self.message}"


def is_internal_error(result):
    return result.exit_code not in (0, 2) or INTERNAL_ERROR_PHRASE in result.stderr


def has_expected_loss(case, result):
    try:
        loss = float(result.stdout)
    except ValueError:
        return False
    return result.exit_code == 0 and any(
        math.isclose(loss, expected, rel_tol=LOSS_TOLERANCE, abs_tol=1e-9)
        for expected in case.expected_losses
    )


def get_first_line(result):
    return (result.stdout or result.stderr or repr(result.exception)).partition("\n")[0]


def classify_outcome(case, run_command):
    """Return the outcome of `case`, whose files are in the working directory, and a message.

    `run_command(arguments, stdin)` returns click's result. A suggested command that fails is a
    wrong suggestion, and a pointer to `ce schema` is not a suggestion.
    """
    result = run_command([*case.arguments, "-f", "value"], case.stdin)
    message = get_first_line(result)
    expected = f"expected {case.expected_losses[0]:.9g}" if case.expected_losses else "no loss"
    if is_internal_error(result):
        return Outcome.INTERNAL_ERROR, message
    if result.exit_code == 0:
        if case.requires_error:
            return Outcome.SILENTLY_WRONG, f"{message}, expected an error"
        if has_expected_loss(case, result):
            return Outcome.CORRECT, message
        return Outcome.SILENTLY_WRONG, f"{message}, {expected}"

    suggestions = re.findall(r"^  ce (?!schema\b)(.+)$", result.stderr, re.MULTILINE)
    if not suggestions:
        return Outcome.NO_SUGGESTION, message
    retry = run_command([*shlex.split(suggestions[0]), "-f", "value"], case.stdin)
    if has_expected_loss(case, retry):
        return Outcome.CORRECT_SUGGESTION, message
    outcome = Outcome.INTERNAL_ERROR if is_internal_error(retry) else Outcome.WRONG_SUGGESTION
    return outcome, f"`ce {suggestions[0]}` gives {get_first_line(retry)}, {expected}; {message}"


def run_case(case, run_command, parent_directory):
    """Write `case` to a subdirectory of `parent_directory`, run it and return the result."""
    directory = parent_directory / str(case.seed)
    case.write_files(directory)
    with chdir(directory):
        return CaseResult(case, *classify_outcome(case, run_command))
