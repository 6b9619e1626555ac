"""Seeded fuzz tests of the parsers. For a longer run: pytest --hypothesis-profile search."""

import csv
import io
import json
import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from ce_cli.datasets.opening import open_dataset
from ce_cli.errors import AmbiguousInputError
from ce_cli.readers.source import Source
from ce_cli.schema.options import InputOptions, InputRequirements
from samples import SAMPLE_CSV, write_file

VALID_INPUTS = [
    SAMPLE_CSV,
    'id,out,y\nr0,"[1, 2]",0\nr1,"[3, 4]",1\n',
    '{"logits": [1, 2], "y": 0}\n{"logits": [3, 4], "y": 1}\n',
    '{"logits": [[1, 2], [3, 4]], "y": [0, 1]}',
    '{"pos_scores": [1], "neg_scores": [3, 4]}',
    "tensor([[1., 2.],\n [3., 4.]], device='cpu')",
    "[[1, 2], [3, 4]]",
    "0 1\n1.5 2\n",
]
ARGUMENT_TOKENS = """
1 -2 .5 -inf nan 0 1,2 1e308 x - -- , [1,2] [[1],[2]] [] -t -T --names --labels --neg --pos
--gamma --got --loss --grad --class-weights --binary --from=probs --shift --steps --check
--class-axis --columns --softcap --reduction=none -fjson --one-based
"""
MAX_REPLACED_LENGTH = 5  # a longer edit either deletes or inserts

matrices = arrays(
    float,
    st.tuples(st.integers(1, 6), st.integers(2, 5)),
    elements=st.floats(-1e300, 1e300) | st.floats(-9, 9) | st.just(-np.inf),
)
cell_texts = st.text(" ,;\"'\n#=[]{}\\ab1é", max_size=6)
# (offset, length, replacement)
text_edits = st.tuples(
    st.integers(0, 90),
    st.integers(0, 9),
    st.sampled_from([*',;"\n\r []{}()#.-e:\t', "", "nan", "null", "é", "1e999", "[]", "{}"]),
)


@st.composite
def generate_bracketed_text(draw, matrix):
    """Serialize `matrix` as an array literal, JSON or JSON Lines."""
    rows = matrix.tolist()
    with np.printoptions(floatmode="unique", threshold=99):
        texts = [
            repr(matrix),
            str(matrix),
            str(rows),
            json.dumps(rows, indent=1),
            str(list(matrix)),
        ]
    texts.append("\n".join(json.dumps({"t": draw(cell_texts), "logits": row}) for row in rows))
    return draw(st.sampled_from(texts))


@st.composite
def generate_delimited_text(draw, matrix):
    """Serialize `matrix` in a random CSV dialect."""
    delimiter = draw(st.sampled_from(",;\t| "))
    number_format = draw(st.sampled_from(["{!r}", "{:.18e}"]))
    decimal_separator = draw(st.sampled_from(".," if delimiter in ";\t" else "."))
    rows = [
        [number_format.format(value).replace(".", decimal_separator) for value in row]
        for row in matrix.tolist()
    ]
    if draw(st.booleans()):
        header = ["id", *(f"c{index}" for index in range(matrix.shape[1]))]
        rows = [header, *([f"r{draw(cell_texts)}", *row] for row in rows)]
    buffer = io.StringIO()
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    csv.writer(buffer, delimiter=delimiter, quoting=quoting, lineterminator="\r\n").writerows(rows)
    preamble = draw(st.sampled_from(["", "\ufeff", "# note\n", "\n"]))
    line_end = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    return preamble + buffer.getvalue().replace("\r\n", line_end)


@st.composite
def generate_matrix_and_text(draw):
    matrix = draw(matrices)
    generate_text = generate_bracketed_text if draw(st.booleans()) else generate_delimited_text
    return matrix, draw(generate_text(matrix))


def assert_no_internal_error(result):
    assert result.exit_code in (0, 1, 2)
    assert isinstance(result.exception, SystemExit | None)
    assert "does not handle" not in result.stderr, result.stderr


@given(generate_matrix_and_text(), st.integers(1, 200))
def test_serialized_matrix_round_trips_at_any_chunk_size(ce, set_buffer_sizes, case, chunk_bytes):
    matrix, text = case
    set_buffer_sizes(chunk_bytes)
    source = Source(write_file("x", text))
    requirements = InputRequirements(has_classes=False)
    try:
        batches = open_dataset(source, InputOptions(), requirements).iter_batches()
    except AmbiguousInputError as error:
        # A mix of integer and float columns is ambiguous, and so is a first row like 0.0,1.0.
        assert re.search("ambiguous score columns|could be a header", str(error))
        id_count = int("c0" in text)  # only a header has this name, and it adds an id column
        options = InputOptions(
            columns=f"{1 + id_count}-{matrix.shape[1] + id_count}",
            header=False if "could be a header" in str(error) else None,
        )
        batches = open_dataset(source, options, requirements).iter_batches()
    assert_array_equal(np.concatenate([batch.scores for batch in batches]), matrix)


@given(
    st.sampled_from(VALID_INPUTS),
    st.lists(text_edits, max_size=4),
    st.sampled_from(["loss", "softmax", "dssm", "eval -t 0", "loss [[1,2],[3,4]] --labels -"]),
)
def test_corrupt_input_causes_no_internal_error(ce, text, edits, command):
    for offset, length, replacement in edits:
        offset %= len(text) + 1
        is_insertion = replacement and length > MAX_REPLACED_LENGTH
        end = offset if is_insertion else offset + length
        text = text[:offset] + replacement + text[end:]
    assert_no_internal_error(ce.run_command(command, text))


@given(
    st.sampled_from(
        ["softmax", "logsumexp", "loss", "grad", "jacobian", "dssm", "eval", "why", "check"]
    ),
    st.sampled_from(["", "1 2", "1 2 -t 0", "0.5 -t 0 --binary"]),
    st.lists(st.sampled_from([*ARGUMENT_TOKENS.split(), ""]), max_size=5),
)
def test_random_arguments_cause_no_internal_error(ce, command, prefix, arguments):
    assert_no_internal_error(ce.run_command([command, *prefix.split(), *arguments]))


@given(
    st.lists(st.floats(-50, 50), min_size=2, max_size=4),
    st.sampled_from([" ", ",", ", "]),
    st.booleans(),
)
def test_inline_numbers_parse_with_any_separator(ce, logits, separator, is_option_first):
    numbers = separator.join(map(repr, logits))
    command = f"logsumexp -T 2 {numbers}" if is_option_first else f"logsumexp {numbers} -T 2"
    expected = np.logaddexp.reduce(np.divide(logits, 2))
    assert np.isclose(ce.get_values(command), expected, rtol=1e-12, atol=1e-15)
