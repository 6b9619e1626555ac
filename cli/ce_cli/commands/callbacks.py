"""The click callbacks that parse and validate the value of a single option."""

import codecs
import math
import os
import re

import click

from ce_cli.commands.arguments import LIST_SEPARATOR, split_list_value
from ce_cli.commands.sources import parse_option_source
from ce_cli.escaping import decode_argument
from ce_cli.readers.numbers import parse_number
from ce_cli.readers.source import Source
lazy from ce_cli.reports.plots.figure import validate_plot_path

_NAMES_FILE_PATTERN = rf"[^,{LIST_SEPARATOR}]*\.(txt|json|csv|names)"
_DELIMITER_ALIASES = frozendict({"\\t": "\t", "tab": "\t", "space": " "})
_RESERVED_CSV_CHARACTERS = '"\r\n'


def parse_number_list(
    context: click.Context, option: click.Parameter, value: str | None
) -> tuple[float, ...] | None:
    """Parse `value` as numbers that are separated by commas or spaces, in optional brackets."""
    if value is None:
        return None
    tokens = " ".join(split_list_value(value)).strip("[]()").replace(",", " ").split()
    numbers = [number for number in map(parse_number, tokens) if number is not None]
    if not numbers or len(numbers) < len(tokens):
        raise click.BadParameter(f"{' '.join(tokens)!r} is not a list of numbers")
    return tuple(numbers)


def parse_temperatures(
    context: click.Context, option: click.Parameter, value: str
) -> tuple[float, ...]:
    """Parse `value` as distinct numbers. It is one argument, so that inline logits can follow."""
    if value.rstrip().endswith(","):
        raise click.BadParameter("write the list without spaces, as in 0.5,1,2")
    return tuple(dict.fromkeys(parse_number_list(context, option, value) or ()))


def parse_names(
    context: click.Context, option: click.Parameter, value: str | None
) -> tuple[str, ...] | Source:
    """Parse `value` as class names, or as a file of them, to be read with --encoding."""
    if value is None:
        return ()
    if value == "-" or os.path.exists(value) or re.fullmatch(_NAMES_FILE_PATTERN, value):
        return Source(value)
    return tuple(split_list_value(decode_argument(value)))


def parse_delimiter(
    context: click.Context, option: click.Parameter, value: str | None
) -> str | None:
    """Parse `value` as one ASCII punctuation or whitespace character, or as its alias."""
    if value is None:
        return None
    delimiter = _DELIMITER_ALIASES.get(value, value)
    is_punctuation = len(delimiter) == 1 and delimiter.isascii() and not delimiter.isalnum()
    if not is_punctuation or delimiter in _RESERVED_CSV_CHARACTERS:
        raise click.BadParameter("expected one punctuation character, 'tab' or 'space'")
    return delimiter


def parse_encoding(
    context: click.Context, option: click.Parameter, value: str | None
) -> str | None:
    """Return the canonical name of the text encoding `value`."""
    if value is None:
        return None
    try:
        "x".encode(value)  # unlike `codecs.lookup`, this rejects binary codecs such as base64
    except LookupError:
        raise click.BadParameter(f"{value!r} is not a known text encoding") from None
    return codecs.lookup(value).name


def parse_base(context: click.Context, option: click.Parameter, value: str) -> float:
    """Parse `value` as the base of a logarithm."""
    return math.e if value == "e" else float(value)


def parse_source(
    context: click.Context, option: click.Parameter, value: str | None
) -> Source | None:
    """Parse `value` as a file, or as inline data that is named after `option`."""
    return None if value is None else parse_option_source(value, option.opts[0])


def parse_plot_path(
    context: click.Context, option: click.Parameter, path: str | None
) -> str | None:
    """Validate that a plot can be saved to `path`, except during shell completion."""
    if path and not context.resilient_parsing:
        validate_plot_path(path)
    return path


def parse_int64(text: str) -> int:
    """Parse `text` as an integer that NumPy can compare with an array of labels."""
    value = int(text)
    if abs(value) >= 2**63:
        raise ValueError(f"{text} is too large for a 64-bit integer")
    return value
