"""The table and the steps of the DSSM loss for one query."""

from text_tables import find_last_row, split_cells

QUERY = "--pos 0.8 --neg 0.3 -0.1"


def test_table_matches_the_textbook_example(ce):
    expected = """D+ 0.800 4.000 54.60 0.915
        D1- 0.300 1.500 4.48 0.075
        D2- -0.100 -0.500 0.61 0.010
        sum 59.69 1.000

        loss = -ln P(D+|Q) = 0.089"""
    assert split_cells(ce(f"dssm --gamma 5 {QUERY}"))[1:] == split_cells(expected)


def test_double_width_names_stay_aligned(ce):
    output = ce(f"dssm {QUERY} --names 经典红烧肉做法大全 清蒸鱼怎么做 手机")
    display_widths = {
        sum(2 if character >= "一" else 1 for character in line) for line in output.splitlines()[:5]
    }
    assert len(display_widths) == 1


def test_steps_substitute_the_values_into_each_formula(ce):
    output = ce(f"dssm --gamma 5 {QUERY} --steps --grad")
    assert "exp(5·(-0.1)) = exp(-0.5) = 0.61" in output
    assert "54.60 + 4.48 + 0.61 = 59.69" in output
    assert "54.60 / 59.69 = 0.915" in output
    assert "-ln(0.915) = 0.089" in output
    assert "5·(0.915 - 1) = -0.426" in output
    assert "Without the shift" not in output


def test_steps_keep_precision_at_large_gamma(ce):
    output = ce("dssm --gamma 100 --steps", "0.9,0.7\n")  # exp(-20) is 2.06e-09.
    assert "-ln(1 - 2.06e-09) = 2.06e-09" in output
    assert find_last_row(output, "D+")[1:] == ["inf", "nan", "1.000"]
    assert "exp(1000·0.75 - 1000) = exp(-250)" in ce("dssm 1 0.75 --gamma 1000 --steps")


def test_sweep_has_a_row_for_each_gamma(ce):
    output = ce(f"dssm --gamma 1 5 {QUERY}")
    assert find_last_row(output, "1 ") == ["1", "0.497", "0.700"]
    assert find_last_row(output, "5 ") == ["5", "0.915", "0.089"]
