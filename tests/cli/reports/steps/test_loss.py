"""The table and the equation of one row's loss."""

from samples import SAMPLE_CSV


def test_loss_of_probabilities_is_the_negative_log(ce):
    assert ce("loss 0.1 0.9 -t 0 --from probs").endswith("= 2.303\n")


def test_tiny_loss_is_not_rounded_to_zero(ce):
    assert "2.06e-09" in ce("loss 20 0 -t 0")


def test_steps_reject_several_rows(ce):
    assert "one row" in ce.get_error("loss --steps", SAMPLE_CSV)
