"""Runs and judgments as {query: {document: value}} JSON."""

import json
import math

import pytest

from samples import write_file

RUN = {"1": {"7": 2.0, "7.0": 1.0}, "2": {"7": 0, "8": 3}, "3": {}}
JUDGMENTS = {"1": {"7": 1}, "2": {"7": 2, "8": 0}}
EXPECTED_LOSS = (math.log1p(math.exp(-1)) + math.log1p(math.exp(3))) / 2
COMMAND = "dssm --labels qrels --gamma 1"


@pytest.mark.parametrize("qrels", [json.dumps(JUDGMENTS, indent=2), "1 0 7 1\n2 0 7 2\n"])
def test_nested_run_has_opaque_ids(ce, qrels):
    write_file("qrels", qrels)
    assert ce.get_values(COMMAND, json.dumps(RUN)) == pytest.approx(EXPECTED_LOSS, 1e-13)


@pytest.mark.parametrize(
    "run",
    [
        json.dumps({"1": {"7": 2.0, "8": 1.0}, "2": {"7": 0.0, "8": 3.0}}),
        "1 Q0 7 1 2.0 x\n1 Q0 8 2 1.0 x\n2 Q0 8 1 3.0 x\n2 Q0 7 2 0.0 x\n",
        '{"qid": {"0": 1, "1": 1, "2": 2, "3": 2}, "docid": {"0": 7, "1": 8, "2": 7, "3": 8}, '
        '"score": {"0": 2.0, "1": 1.0, "2": 0.0, "3": 3.0}}',
    ],
    ids=["same documents for all queries", "TREC", "pandas frame"],
)
def test_nested_judgments_apply_to_any_run(ce, run):
    write_file("qrels", json.dumps(JUDGMENTS))
    assert ce.get_values(COMMAND, run) == pytest.approx(EXPECTED_LOSS, 1e-13)


def test_invalid_score_is_located_by_its_keys(ce):
    write_file("qrels", json.dumps(JUDGMENTS))
    message = ce.get_error(COMMAND, json.dumps(RUN | {"3": {"9": None}}))
    assert "query '3', document '9'" in message


def test_run_without_judgments_asks_for_them(ce):
    assert "--labels" in ce.get_error("dssm", json.dumps(RUN | {"3": {"9": 0.5}}))
