"""--line-buffered answers each line before the next one is written."""

import gzip
import json
import math
import select
import subprocess

import numpy as np
import pytest

from processes import TIMEOUT_SECONDS
from samples import write_file

LOSS = "loss --reduction none"
ROWS = [(0.5, 2.5, 0), (1.5, -1.0, 1), (0.25, 0.75, 1)]
LOSSES = [math.log(math.exp(a) + math.exp(b)) - (a, b)[label] for a, b, label in ROWS]


def read_answer(process):
    """Return the next line of the unbuffered stdout of `process`, or fail after a timeout."""
    assert select.select([process.stdout], [], [], TIMEOUT_SECONDS)[0], "no answer"
    return process.stdout.readline().decode()


@pytest.mark.parametrize(
    ("command", "header", "template"),
    [
        (LOSS, "a,b,label\n", "{0},{1},{2}\n"),
        (f"{LOSS} --columns a,b", "# comment\nid,a,b,label,note\r\n", "x{0},{0},{1},{2},\r\n"),
        (f"{LOSS} --columns 1,2 --label-column 3", "", "{0}\t{1}\t{2}\n"),
        (f"{LOSS} --encoding cp1252", "a,b,label\n", "{0},{1},{2}\n"),
        (LOSS, "\n", '{{"logits": [{0}, {1}], "label": {2}}}\n'),
        ("eval --reduction none", "a,b,label\n", "{0},{1},{2}\n"),
        ("grad", "a,b,label\n", "{0},{1},{2}\n"),
        ("softmax", "", "[{0}, {1}]\n"),
        ("softmax --top-k 1", ",0,1\n", "7,{0},{1}\n"),
        ("entropy", "0,1\n", "{0},{1}\n"),
        ("dssm --reduction none", "positive,negative\n", "{0},{1}\n"),
    ],
)
def test_each_line_is_answered_before_the_next(ce, ce_command, command, header, template):
    lines = [template.format(*row) for row in ROWS]
    command += " -f jsonl"
    expected = ce(command, header + "".join(lines)).splitlines(keepends=True)
    arguments = [*ce_command, *command.split(), "--line-buffered"]
    with subprocess.Popen(arguments, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(header.encode())
        for line, expected_answer in zip(lines, expected, strict=True):
            process.stdin.write(line.encode())
            assert read_answer(process) == expected_answer
    assert process.returncode == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_quoted_line_breaks_and_a_missing_final_newline(ce, encoding):
    text = "id,a,b,label" + "".join(f'\n"r\n{a}",{a},{b},{label}' for a, b, label in ROWS)
    option = "--encoding utf-16" if encoding == "utf-16" else ""
    losses = ce.get_values(f"{LOSS} --line-buffered {option}", text.encode(encoding))
    assert losses == pytest.approx(LOSSES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,label\n0.5,2.5,0\n1,x,0\n", "line 3"),
        ("a,b,label\n0.5,2.5,0\n1,2\n", "line 3"),
        ("a,b,label\n0.5,2.5,0\n1,2,7\n", "line 3"),
        ("p_a,p_b,label\n0.25,0.75,0\n3,4,0\n", "line 3"),
        ('{"logits": [0.5, 2], "label": 0}\n{"logits": [1, 2, 3], "label": 0}\n', "line 2"),
        ('{"logits": [0.5, 2], "label": 0}\n{"logits": [1, 2], "label": 0, "mask": 0}\n', "mask"),
    ],
)
def test_contradicting_row_fails_after_the_earlier_answers(ce, text, message):
    result = ce.run_command(f"{LOSS} --line-buffered -f value", text)
    assert (result.exit_code, len(result.stdout.splitlines())) == (2, 1)
    assert message in result.stderr


@pytest.mark.parametrize(
    "command",
    [
        "loss",
        "softmax 2 1 0",
        "softmax -f table",
        "softmax -o output.csv",
        "softmax logits.npy",
        "softmax rows.gz",
        "softmax --class-axis 0",
        f"{LOSS} --shift",
        f"{LOSS} --labels 0,1",
        "grad --reduction mean",
        "dssm --grad",
        "dssm --reduction none --positive diagonal",
    ],
)
def test_reading_ahead_is_refused(ce, command):
    np.save("logits.npy", np.eye(2))
    write_file("rows.gz", gzip.compress(b"0.5,2\n"))
    assert "--line-buffered" in ce.get_error(f"{command} --line-buffered", "0.5,2\n1.5,3\n")


def test_indented_json_document_is_refused(ce):
    for document in ([[0.5, 2]], {"logits": [[0.5, 2]] * 300}):
        text = json.dumps(document, indent=1)
        assert "--line-buffered" in ce.get_error("softmax --line-buffered", text)


@pytest.mark.parametrize("text", ["", "\n", "a,b\n", "# comment\n", '{"logits": [1,\n'])
def test_input_without_a_row_is_an_error(ce, text):
    assert "stdin" in ce.get_error("softmax --line-buffered", text)
