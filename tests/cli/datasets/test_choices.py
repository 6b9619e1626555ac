"""The multiple-choice samples of lm-evaluation-harness."""

import pytest

import oracle
from responses import format_json_lines

# The largest number of choices comes last, after the rows that a small sample has.
ROWS = [([-3.5, -1.25, -7.0], 1), ([-2.0, -4.5], 1), ([-1.0, -6.0], 0)] * 5
ROWS += [([-9.0, -8.0, -7.5, -3.0, -4.0], 4)]
EXPECTED_LOSS = float(sum(oracle.compute_row(*row).loss for row in ROWS) / len(ROWS))


def build_sample(doc_id, scores, label, **fields):
    pairs = [[str(score), "False"] for score in scores]
    arguments = {
        f"gen_args_{i}": {"arg_0": "Q:", "arg_1": f" {'ABCDE'[i % 5]}"} for i in range(len(scores))
    }
    return {
        "doc_id": doc_id,
        "doc": {"question": f"question {doc_id}", "answer": label + 1},
        "target": str(label),
        "arguments": arguments,
        "resps": [[pair] for pair in pairs],
        "filtered_resps": pairs,
        "metrics": ["acc"],
        "acc": float(scores[label] == max(scores)),
    } | fields


def format_samples(build=build_sample):
    return format_json_lines(build(doc_id, *row) for doc_id, row in enumerate(ROWS))


@pytest.mark.parametrize("chunk_bytes", [600, 1 << 20])
def test_choices_of_varying_number_give_loss_and_accuracy(ce, set_buffer_sizes, chunk_bytes):
    set_buffer_sizes(chunk_bytes)
    result = ce.get_json("eval", format_samples())
    assert result["loss"] == pytest.approx(EXPECTED_LOSS, rel=1e-13)
    assert result["accuracy"] == 10 / 16
    assert result["worst"][0]["text"] == "question 1"


def test_target_may_be_the_text_of_a_choice(ce):
    text = format_samples(lambda i, z, y: build_sample(i, z, y, target="ABCDE"[y]))
    assert ce.get_values("loss", text) == pytest.approx(EXPECTED_LOSS)


def test_unconditional_log_likelihoods_are_not_choices(ce):
    text = format_samples(lambda i, z, y: build_sample(i, z * 2, y, acc_mutual_info=0.0))
    assert ce.get_values("loss", text) == pytest.approx(EXPECTED_LOSS)


@pytest.mark.parametrize("target", ["the continuation", "0"])
def test_target_that_is_not_the_answer_needs_a_label_column(ce, target):
    text = format_samples(lambda i, z, y: build_sample(i, z, y, target=target))
    assert "--label-column" in ce.get_error("loss", text)
    loss = ce.get_values("loss --label-column doc.answer --one-based", text)
    assert loss == pytest.approx(EXPECTED_LOSS)


@pytest.mark.parametrize("responses", [["generated text"], [["-1.5", "True"]], ["-1.5"]])
def test_task_that_is_not_multiple_choice_is_refused(ce, responses):
    text = format_samples(lambda i, z, y: build_sample(i, z, y, filtered_resps=responses))
    assert "multiple-choice" in ce.get_error("loss", text)


def test_single_sample_is_read(ce):
    loss = ce.get_values("loss", format_json_lines([build_sample(0, *ROWS[0])]))
    assert loss == pytest.approx(float(oracle.compute_row(*ROWS[0]).loss))
