"""The tables of one row's gradient."""

from text_tables import split_cells


def test_last_column_is_p_minus_y(ce):
    class_rows = split_cells(ce("grad 4 1.5 -0.5 -t 0"))[1:4]
    assert [row[-1] for row in class_rows] == ["-0.085", "0.075", "0.010"]


def test_negative_zero_is_printed_as_zero(ce):
    assert "-0.0" not in ce("grad 0 -inf -t 0")
    assert "-0.0" not in ce("log-softmax 0 -inf -f csv")


def test_steps_show_both_factors_of_the_chain_rule(ce):
    rows = split_cells(ce("grad 0 0 -t 0 --steps"))
    assert ["0", "0.500", "1", "-2.000"] in rows
    assert ["dp[0]", "0.250", "-0.250"] in rows
