"""The steps of the stable softmax, and the comparison with the naive formula."""

import pytest

from text_tables import find_last_row


def test_exponentials_outside_the_range_of_float64_are_shown_symbolically(ce):
    assert "exp(z - max)" in ce("softmax 1000 999")
    assert "exp(-999)" in ce("softmax 1000 1")


def test_steps_show_the_sum_of_shifted_exponentials(ce):
    assert "S = 1.368" in ce("log-softmax 1000 999 --steps")  # 1 + 1/e
    assert "S = 1.368" in ce("softmax 1 0 --steps")


def test_sum_that_rounds_to_1_is_shown_with_log1p(ce):
    output = ce("loss 45 2 -1 -t 0 --steps")
    assert "S = 1 + 2.22e-19" in output
    assert "ln S = log1p(2.22e-19) = 2.22e-19" in output


@pytest.mark.parametrize(
    ("command", "expected_cause", "expected_cells"),
    [
        ("log-softmax 1000 999", "overflows to inf in float64", "inf nan -1.313"),
        ("softmax 100 99", "overflows to inf in float32", "inf nan 0.269"),
        ("softmax 50 49.5 -T 0.5", "overflows to inf in float32", "inf nan 0.269"),
        ("softmax -1000 -1001", "underflows to 0 in float64", "0.000 nan 0.269"),
        ("loss 0 -200 -t 1", "p underflows to 0 in float32", "0.000 -inf -200.000"),
        ("grad 1000 999 -t 1", "overflows", "inf nan 0.269"),
        ("loss 3 -1000 -t 1,1 --multi-label", "underflows", "0.000 -inf -1000.000"),
    ],
)
def test_steps_show_where_the_naive_formula_fails(ce, command, expected_cause, expected_cells):
    output = ce(f"{command} --steps")
    assert expected_cause in output
    assert find_last_row(output, "1 ")[1:] == expected_cells.split()


def test_steps_show_overflow_of_a_sum_of_finite_terms(ce):
    assert "naive logsumexp = inf; stable = 89.193" in ce("logsumexp 88.5 88.5 --steps")


@pytest.mark.parametrize("command", ["log-softmax 2 1 -inf", "softmax 80 0", "loss 2 -inf -t 1"])
def test_steps_omit_the_naive_formula_where_it_succeeds(ce, command):
    assert "Without the shift" not in ce(f"{command} --steps")
