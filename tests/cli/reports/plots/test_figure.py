"""The plots of descents and sweeps."""

import re
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("command", "expected_labels"),
    [
        ("grad 2 1 -t dog --names $cat$ dog --descend 5", ["dog (target)", "$cat$", "step"]),
        ("softmax 2 1 -T 1,2 --names cat 狗", ["cat", "class 1"]),
        ("softmax 2 1 0 -T 0.5,2", ["temperature", "Probability of each class"]),
        ("dssm 1 0 --gamma 1 2", ["0.1269, at gamma 2"]),
        ("dssm [[1,0],[1,0]] --gamma 1 2", ["0.1269, at gamma 2"]),
        ("loss 1 0 -t 0 -T 2,1", ["0.3133, at temperature 1"]),
        ("loss 1 0 -t 0 -T 2,1 -f json", ["0.3133, at temperature 1"]),
    ],
)
def test_plot_contains_its_labels(ce, command, expected_labels):
    ce(f"{command} --plot plot.svg")
    # matplotlib draws text as paths, and repeats it in a comment.
    plot_text = " ".join(re.findall("<!-- (.*) -->", Path("plot.svg").read_text()))
    for label in expected_labels:
        assert label in plot_text
