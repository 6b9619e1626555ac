"""Plain tables fit the line width, and never drop or split a number."""

import io
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ce_cli.writers import plain
from ce_cli.writers.base import NumberFormatter, Report, TextTable
from ce_cli.writers.layout import wrap_text


def render_table(table, line_width):
    file = io.BytesIO()
    writer = plain.PlainTableWriter(NumberFormatter(None), "utf-8")
    with mock.patch.object(plain, "LINE_WIDTH", line_width):
        writer.write_report(Report(lambda formatter: [table]), file)
    return file.getvalue().decode().removesuffix("\n")


@pytest.mark.parametrize(
    ("line_width", "expected"),
    [
        (80, "class      the logit      p\ncat            2.000  0.731"),
        (23, "class  the logit      p\ncat        2.000  0.731"),
        (19, "         the\nclass  logit      p\ncat    2.000  0.731"),
        (16, "class  the logit\ncat        2.000\n\nclass        p\ncat      0.731"),
    ],
    ids=["padded", "unpadded", "wrapped header", "two panels"],
)
def test_narrower_table_drops_padding_then_wraps_then_splits(line_width, expected):
    table = TextTable(["class", "the logit", "p"], [["cat", "2.000", "0.731"]])
    assert render_table(table, line_width) == expected


def test_cjk_character_has_width_two_and_combining_mark_has_width_zero():
    table = TextTable([], [["红烧肉", "1"], ["e\u0301", "2"]])
    assert render_table(table, 80) == "红烧肉  1\ne\u0301       2"
    assert wrap_text("红烧肉做法", 6) == ["红烧肉", "做法"]


def test_long_word_wraps_at_slashes_and_outside_numbers():
    assert wrap_text("run/lr=-1.25e-05/x", 10) == ["run/lr=", "-1.25e-05/", "x"]
    assert wrap_text("runs/first/a.csv", 12) == ["runs/first/", "a.csv"]


@given(
    numbers=st.lists(st.floats(allow_nan=False).map(repr), min_size=1, max_size=30),
    row_name=st.text("ab /", max_size=200),
    header=st.text("cd _", max_size=60),
)
def test_any_table_fits_80_columns_and_keeps_its_numbers(numbers, row_name, header):
    table = TextTable(["name", *[header] * len(numbers)], [[row_name, *numbers]])
    text = render_table(table, 80)
    assert max(map(len, text.splitlines())) <= 80
    assert [word for word in text.split() if word in numbers] == numbers


@pytest.mark.parametrize(
    "command",
    [
        "grad 2 1 0 -t 1 --teacher 1,2,0 --alpha 0.5 -T 2 --softcap 3 --check --steps",
        "jacobian 1 2 3 4 5 6 7 8 9 10 11 12",
        "softmax 2 1 0 -T 1,2,3,4,5,6,7,8,9,10,11 --digits 12",
        "eval {prefix}a.csv {prefix}b.csv",
        "loss {prefix}a.csv {prefix}b.csv -T 1,2",
    ],
)
def test_command_output_fits_80_columns(ce, command):
    prefix = "a-long-name-" * 7
    for suffix in "ab":
        Path(f"{prefix}{suffix}.csv").write_text("cat,dog,label\n2.5,-1,cat\n0.5,1.5,dog\n")
    assert max(map(len, ce(command.format(prefix=prefix)).splitlines())) <= 80


def test_wide_markdown_table_is_not_split_into_panels(ce):
    assert ce("jacobian 1 2 3 4 5 6 7 8 9 10 11 12 -f markdown").count("dp\\[0\\]") == 1
