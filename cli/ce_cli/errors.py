"""The errors of the command line, and their messages: a location, a cause and suggested fixes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any
lazy import shlex

import click

from ce_cli import progress
from ce_cli.escaping import escape_control_characters
from ce_core import InputError

_MAX_QUOTED_LENGTH = 60  # keeps a message that quotes a cell on about one line
_IRREGULAR_PLURALS = frozendict({"class": "classes", "query": "queries", "entry": "entries"})

# How C++, Arrow, threading and the dynamic loader each report an allocation failure.
_OUT_OF_MEMORY_PATTERN = (
    "bad_alloc|alloc(ate|ation)|out of memory|can't start new thread|failed to map segment"
)

# The flag for each key of a `Suggestion`.
_SUGGESTION_FLAGS = frozendict(
    # Fields of `InputOptions`.
    allow_unmatched="--allow-unmatched",
    binary="--binary",
    by_position="--by-position",
    class_axis="--class-axis",
    columns="--columns",
    delimiter="--delimiter",
    doc_column="--doc-column",
    encoding="--encoding",
    from_="--from",
    header="--header",
    ignore_index="--ignore-index",
    join="--join",
    label_column="--label-column",
    labels_as="--labels-as",
    labels_header="--labels-header",
    mask="--mask",
    mask_column="--mask-column",
    multi_label="--multi-label",
    names="--names",
    one_based="--one-based",
    positive="--positive",
    query_column="--query-column",
    sequence_column="--sequence-column",
    shift="--shift",
    weight_column="--weight-column",
    # Options of single commands.
    docs="--docs",
    grad="--grad",
    loss="--loss",
    negatives="--negatives",
    queries="--queries",
    upstream="--upstream",
)

type Suggestion = Mapping[str, Any]
"""Changes to a command line, such as {"columns": "cat,dog", "binary": True}.

A key of `_SUGGESTION_FLAGS` appends its option. Two other keys edit the existing arguments:
"files" maps an argument to its replacement, and "replaced" maps the key of an option to its new
value, or to None to remove it.
"""


class CliError(Exception):
    """Terminates the command with its message and exit status 2."""


class EmptyInputError(CliError):
    """The input contains no data."""


class AmbiguousInputError(CliError):
    """The input has several interpretations, which `suggestions` select, most likely first.

    `speculative_suggestions` go against some evidence, so they are printed only if a trial shows
    that they fit the labels.
    """

    def __init__(
        self,
        reason: str,
        suggestions: Sequence[Suggestion] = (),
        speculative_suggestions: Sequence[Suggestion] = (),
    ) -> None:
        super().__init__(reason)
        self.suggestions = list(suggestions)
        self.speculative_suggestions = list(speculative_suggestions)


def print_error(error: Exception, command_line: Sequence[str] = ()) -> None:
    """Print `error` to stderr, followed by `command_line` with each of its suggestions applied."""
    progress.clear_progress()
    lines = [f"Error: {_format_error(error)}"]
    if isinstance(error, AmbiguousInputError) and error.suggestions and command_line:
        lines[0] += ". Run one of:" if len(error.suggestions) > 1 else ". Run:"
        for suggestion in error.suggestions:
            lines.append(f"  {shlex.join(apply_suggestion(command_line, suggestion))}")
    click.echo("\n".join(map(escape_control_characters, lines)), err=True)


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` reports an allocation failure, by its type or by its message."""
    if isinstance(error, MemoryError):
        return True
    return re.search(_OUT_OF_MEMORY_PATTERN, str(error), re.IGNORECASE) is not None


def format_input_error(error: InputError) -> str:
    """Return the reason of the engine's `error`, in terms of command-line flags."""
    return replace_keywords_with_flags(error.reason)


def replace_keywords_with_flags(text: str) -> str:
    """Replace each library keyword that `text` has in backticks with the flag of the same name."""
    return re.sub(r"`(\w+)`", lambda match: "--" + match[1].replace("_", "-"), text)


def quote_text(value: object) -> str:
    """Quote `value` for a message, truncated and with its control characters escaped."""
    text = str(value)
    if len(text) > _MAX_QUOTED_LENGTH:
        text = text[: _MAX_QUOTED_LENGTH - len("...")] + "..."
    return repr(text)


def format_names(names: Sequence[str], max_count: int = 12) -> str:
    """Format the first `max_count` of `names` without quotes, and the number of the others."""
    text = ", ".join(quote_text(name)[1:-1] for name in names[:max_count])
    omitted_count = len(names) - max_count
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def format_count(count: int, noun: str) -> str:
    """Format `count` followed by the singular or the plural of `noun`."""
    if count != 1:
        noun = _IRREGULAR_PLURALS.get(noun, f"{noun}s")
    return f"{count:,} {noun}"


def _format_error(error: Exception) -> str:
    if isinstance(error, CliError):
        return str(error)
    if isinstance(error, InputError):
        return format_input_error(error)
    # The message of an OSError includes the file's name, which could match the pattern.
    if is_out_of_memory(error) and not getattr(error, "filename", None):
        return "there is not enough memory for this input"
    if isinstance(error, OSError):
        return f"{error.filename or 'input or output failed'}: {error.strerror or error}"
    return f"internal error: ce does not handle {error!r}; please report it with the input"


def apply_suggestion(command_line: Sequence[str], suggestion: Suggestion) -> list[str]:
    """Return the arguments of `command_line` with the changes of `suggestion`."""
    arguments = list(command_line)
    new_arguments = []
    for key, value in suggestion.items():
        if key == "files":
            arguments = [value.get(argument, argument) for argument in arguments]
        elif key == "replaced":
            for option_key, new_value in value.items():
                flag = _SUGGESTION_FLAGS[option_key]
                arguments = _remove_option(arguments, flag)
                if new_value:
                    new_arguments += [flag, new_value]
        else:
            new_arguments += _format_option(_SUGGESTION_FLAGS[key], value)
    options_end = arguments.index("--") if "--" in arguments else len(arguments)
    return [*arguments[:options_end], *new_arguments, *arguments[options_end:]]


def _format_option(flag: str, value: object) -> list[str]:
    """Return the arguments that set the option `flag` to `value`."""
    match value:
        case True:
            return [flag]
        case False:
            return [f"--no-{flag.removeprefix('--')}"]
        case tuple():
            return [flag, ",".join(value)]
        case _:
            return [flag, str(value)]


def _remove_option(arguments: Sequence[str], flag: str) -> list[str]:
    """Remove each `flag VALUE` and `flag=VALUE` from `arguments`."""
    return [
        argument
        for previous_argument, argument in zip(["", *arguments], arguments)
        if previous_argument != flag and argument.partition("=")[0] != flag
    ]
