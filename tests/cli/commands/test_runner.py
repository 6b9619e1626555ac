"""--metric, and the options that turn a result into an exit status."""

import math

import pytest

from samples import write_file

# The label's probability in each row, with the row's group.
PROBABILITIES = [(0.9, "x"), (0.8, "x"), (0.4, "y"), (0.7, "y")]
LOSS = -sum(math.log(probability) for probability, _ in PROBABILITIES) / 4


def write_predictions(path, factors):
    """Write `PROBABILITIES`, each multiplied by its entry of `factors`."""
    lines = [
        f"{group},{probability * factor},{1 - probability * factor},0\n"
        for (probability, group), factor in zip(PROBABILITIES, factors)
    ]
    write_file(path, "source,p_0,p_1,label\n" + "".join(lines))


@pytest.fixture(autouse=True)
def prediction_files(ce):
    write_predictions("a.csv", [1, 1, 1, 1])
    write_predictions("worse.csv", [0.5, 0.52, 0.48, 0.5])
    write_predictions("noisy.csv", [0.9, 1.1, 0.9, 1.05])
    write_predictions("infinite.csv", [0, 1, 1, 1])


def test_metric_has_a_line_for_each_file_group_or_sweep_value(ce):
    assert ce("eval a.csv --metric accuracy") == "0.75\n"
    assert ce("eval a.csv worse.csv --metric accuracy") == "0.75\n0.0\n"
    assert ce("eval a.csv --by source --metric accuracy") == "1.0\n0.5\n"
    assert ce("loss a.csv -T 2,1 --metric temperature") == "2.0\n1.0\n"
    assert ce("loss 2 1 0 -t 1 --metric rows") == "1\n"
    assert ce("compare a.csv worse.csv --metric broken") == "3\n"
    assert ce("dssm --pos 0.1 --neg 0.3 --metric mrr") == "0.5\n"
    ce("eval a.csv -o a.json")
    assert ce("merge a.json --metric accuracy") == "0.75\n"


@pytest.mark.parametrize("name", ["acuracy", "file", "version", "options", "worst"])
def test_unknown_metric_lists_the_available_ones(ce, name):
    reason, available = ce.get_error(f"eval a.csv --metric {name}").split("available:")
    assert "is not a metric" in reason
    assert {"loss,", "accuracy,"} <= set(available.split())


def test_null_metric_is_an_error(ce):
    assert "is null" in ce.get_error("compare 2,1 1,1 --metric loss_a")
    assert "is null" in ce.get_error("eval 2 1 -t 0 --fit-temperature --metric temperature")


def test_metric_conflicts_with_a_named_format(ce):
    for option in ("-f json", "-o output.csv"):
        assert "--metric" in ce.get_error(f"eval a.csv --metric loss {option}")


@pytest.mark.parametrize(
    ("command", "loss"),
    [
        ("loss a.csv", LOSS),
        ("loss 0 0 -t 1", math.log(2)),
        ("loss 0 0 -t 1 -T 1,2", math.log(2)),
        ("dssm --pos 0 --neg 0 0", math.log(3)),
        ("dssm --pos 0 --neg 0 0 --steps", math.log(3)),
        ("dssm --pos 1 --neg 0 --scale 2 -f json", math.log1p(math.exp(-2))),
    ],
)
def test_max_loss_sets_the_status_and_keeps_the_output(ce, command, loss):
    assert ce(f"{command} --max-loss {loss * 1.001}") == ce(command)
    assert ce(f"{command} --max-loss {loss * 0.999}", status=1) == ce(command)


@pytest.mark.parametrize(
    ("files", "status"),
    [
        ("a.csv worse.csv", 1),
        ("worse.csv a.csv", 0),
        ("a.csv noisy.csv", 0),
        ("a.csv a.csv", 0),
        ("a.csv infinite.csv", 1),
        ("infinite.csv a.csv", 0),
    ],
)
def test_fail_if_worse(ce, files, status):
    ce(f"compare {files} --fail-if-worse -o result.json", status=status)
    ce("merge result.json --fail-if-worse", status=status)


@pytest.mark.parametrize("inputs", ["2,1 1,1", "2,1 1,1 -t 0", "infinite.csv infinite.csv"])
def test_fail_if_worse_requires_an_interval(ce, inputs):
    assert "--fail-if-worse requires" in ce.get_error(f"compare {inputs} --fail-if-worse")
