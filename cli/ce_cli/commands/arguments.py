"""Normalizing a command line, so that click accepts negative numbers and space-separated lists."""

import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, override

import click

from ce_cli.errors import CliError
from ce_cli.readers.numbers import NUMBER_PATTERN

DEFAULT_SECTION = "Options"
LIST_SEPARATOR = "\x1f"  # joins the arguments that a list option consumed into one value

_NUMBER_LIST = re.compile(
    rf"[\s,]*(?:{NUMBER_PATTERN})(?:[\s,]+(?:{NUMBER_PATTERN}))*[\s,]*|,", re.IGNORECASE
)
_STDIN_OR_NEGATIVE_NUMBER = r"-($|:|\.?\d|inf|nan)"
_MAX_FLAG_COLUMN_WIDTH = 24  # leaves two thirds of an 80-column line for the help text


def is_number_list(argument: str) -> bool:
    """Return whether `argument` is one number, or several separated by commas or spaces."""
    return bool(_NUMBER_LIST.fullmatch(argument.replace("−", "-")))


def is_option(argument: str) -> bool:
    """Return whether `argument` is an option, rather than a negative number or standard input."""
    return argument.startswith("-") and not re.match(_STDIN_OR_NEGATIVE_NUMBER, argument, re.I)


def split_list_value(value: str) -> list[str]:
    """Split a list option's `value` into its arguments, or at the commas of a single argument."""
    items = value.split(LIST_SEPARATOR if LIST_SEPARATOR in value else ",")
    return [item.strip().rstrip(",") for item in items if item != ","]


class SectionOption(click.Option):
    """An option that --help lists under the heading `section`."""

    def __init__(self, *declarations: Any, section: str, **attributes: Any) -> None:
        super().__init__(*declarations, **attributes)
        self.section = section


class ListOption(SectionOption):
    """An option that consumes the following arguments for as long as they satisfy `is_item`."""

    def __init__(
        self, *declarations: Any, is_item: Callable[[str], bool] = is_number_list, **attributes: Any
    ) -> None:
        super().__init__(*declarations, **attributes)
        self.is_item = is_item


class NormalizedArguments(NamedTuple):
    """A command line in the form that click parses, and details for error messages."""

    arguments: list[str]  # the options with one value each, "--", and the positional arguments
    list_option_notes: list[str]  # the arguments that each list option consumed
    flag_between_numbers: str | None  # the first option that splits the positional numbers


class Subcommand(click.Command):
    """A command that normalizes its arguments, and groups its help into sections.

    It stores two entries in click's `Context.meta`: "command_line", the original arguments, and
    "list_option_notes", as in `NormalizedArguments`.
    """

    @override
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {DEFAULT_SECTION: []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                section = (
                    parameter.section if isinstance(parameter, SectionOption) else DEFAULT_SECTION
                )
                sections.setdefault(section, []).append(record)
        for section, records in sections.items():
            with formatter.section(section):
                formatter.write_dl(records, col_max=_MAX_FLAG_COLUMN_WIDTH)

    @override
    def make_context(
        self,
        info_name: str | None,
        args: list[str],
        parent: click.Context | None = None,
        **extra: Any,
    ) -> click.Context:
        if extra.get("resilient_parsing"):  # shell completion
            return super().make_context(info_name, args, parent, **extra)
        value_options = {
            flag: parameter
            for parameter in self.params
            if isinstance(parameter, click.Option) and not parameter.is_flag
            for flag in parameter.opts
        }
        normalized = normalize_arguments(args, value_options)
        context = super().make_context(info_name, normalized.arguments, parent, **extra)
        if normalized.flag_between_numbers:
            raise click.UsageError(
                f"there are numbers on both sides of {normalized.flag_between_numbers}; the scores "
                "must be consecutive, and an option's values separated by commas, as in "
                "-t 0.7,0.2,0.1",
                context,
            )
        context.meta["list_option_notes"] = normalized.list_option_notes
        context.meta["command_line"] = ["ce", info_name, *args]
        return context


def normalize_arguments(
    arguments: Sequence[str], value_options: Mapping[str, click.Option]
) -> NormalizedArguments:
    """Move the positional `arguments` after "--", and join the items of each list option.

    `value_options` maps each flag that takes a value to its option.

    Raises:
        CliError: If a value or a positional argument is empty.
    """
    option_arguments: list[str] = []
    positional_arguments: list[str] = []
    list_option_notes: list[str] = []
    flag_after_numbers = flag_between_numbers = None
    remaining = deque(arguments)
    while remaining:
        argument = remaining.popleft()
        if argument == "--":
            positional_arguments += remaining
            break
        if not is_option(argument):
            if is_number_list(argument):
                flag_between_numbers = flag_after_numbers
            positional_arguments.append(argument)
            continue

        flag, equals_sign, attached_value = argument.partition("=")
        option = value_options.get(flag)
        if option is None:
            option_arguments.append(argument)
        elif not (equals_sign or remaining):
            # Without a trailing "--", click reports the missing value.
            return NormalizedArguments([*option_arguments, argument], list_option_notes, None)
        else:
            items = [attached_value if equals_sign else remaining.popleft()]
            if isinstance(option, ListOption):
                items += _pop_list_items(option, items[0], remaining)
                list_option_notes.append(f"{flag} took {' '.join(items)}")
            _reject_empty_values(items, f"the value of {flag}")
            # click is slow to accept a short flag, since it first searches for similar long ones.
            long_flag = max(option.opts, key=len)
            option_arguments += [long_flag, LIST_SEPARATOR.join(items)]
        if positional_arguments and is_number_list(positional_arguments[-1]):
            flag_after_numbers = flag_after_numbers or flag
    _reject_empty_values(positional_arguments, "an input argument")
    return NormalizedArguments(
        [*option_arguments, "--", *positional_arguments], list_option_notes, flag_between_numbers
    )


def _reject_empty_values(values: Sequence[str], description: str) -> None:
    """Raise `CliError`, starting with `description`, if any of `values` is the empty string."""
    if "" in values:
        raise CliError(f"{description} is empty; is a shell variable unset?")


def _pop_list_items(option: ListOption, first_item: str, remaining: deque[str]) -> list[str]:
    """Remove from `remaining`, and return, the items of `option` that follow `first_item`."""
    # "1,2,3" is a complete list, whereas "1," continues in the next argument.
    is_complete = "," in first_item.rstrip(",") or not option.is_item(first_item)
    items = []
    while not is_complete and remaining and option.is_item(remaining[0]):
        items.append(remaining.popleft())
    return items
