"""ce schema."""

import numpy as np
import pytest

import oracle
from samples import make_predictions, write_file
from tables import write_table

LOGITS, LABELS = make_predictions(40, 3)
NAMES = np.array(["fox", "red owl", "elk"])
SCORES = dict(zip(NAMES, LOGITS.T))
IS_OWL = LABELS == 1
PROBABILITIES = np.array([oracle.softmax(row) for row in LOGITS], float)
TABLES = {
    "indices": SCORES | {"epoch": np.full(40, 3), "y": LABELS},
    "names": SCORES | {"species": NAMES[LABELS]},
    "probabilities": {f"p{k + 1}": PROBABILITIES[:, k] for k in range(3)} | {"y": LABELS + 1},
    "a list": {"logits": LOGITS, "y": LABELS, "loss_mask": np.arange(40) % 2},
    "a named class": {"prob_owl": PROBABILITIES[:, 1], "y": np.where(IS_OWL, "owl", "other")},
    "signs": {"a": 1 - PROBABILITIES[:, 1], "b": PROBABILITIES[:, 1], "y": 2 * IS_OWL - 1},
    "booleans": {"prob": PROBABILITIES[:, 1], "y": IS_OWL},
    "one-hot": {f"prob_{k}": PROBABILITIES[:, k] for k in range(3)}
    | {f"is_{k}": 1 * (k == LABELS) for k in range(3)},
}


def test_each_column_has_a_type_a_role_and_a_reason(ce):
    path = write_table({"id": np.arange(40)} | TABLES["indices"], "csv")
    records = ce.get_json(f"schema {path}")
    assert [(record["column"], record["type"], record["role"]) for record in records] == [
        ("id", "integer", "id"),
        *((name, "float", "score") for name in NAMES),
        ("epoch", "integer", "unused"),
        ("y", "integer", "label"),
    ]
    assert records[-2]["reason"] == "named as metadata"


@pytest.mark.parametrize("columns", TABLES.values(), ids=TABLES)
def test_printed_options_give_each_single_row_its_loss_in_the_whole_file(ce, columns):
    path = write_table(columns, "csv")
    options = ce(f"schema {path} -f value").split()
    expected = ce.get_values(f"loss {path} --reduction none")
    with open(path) as file:
        header, *lines = file.readlines()
    command = f"loss {' '.join(options)} --reduction none"
    losses = [ce.get_values(command, header + line) for line in lines[:8]]
    assert losses == pytest.approx(expected[:8])


def test_printed_options_include_the_join(ce):
    write_file("z.csv", "doc,pos,a,b\n0,0,1.5,0.2\n0,1,0.1,2.5\n")
    write_file("y.csv", "doc,pos,gold\n0,1,1\n0,0,0\n")
    options = ce("schema z.csv --labels y.csv --columns a,b -f value")
    assert "--label-column gold" in options
    assert "--join pos" in options


def test_input_without_labels_has_a_schema(ce):
    records = ce.get_json(f"schema {write_table(SCORES, 'csv')}")
    assert [record["role"] for record in records] == ["score"] * 3


def test_ambiguous_input_lists_its_columns_and_fails(ce):
    path = write_table(SCORES | {"age": np.arange(40) * 7 % 50, "y": LABELS}, "csv")
    result = ce.run_command(f"schema {path}")
    assert result.exit_code == 2
    assert "4 age integer unresolved" in " ".join(result.stdout.split())
    assert f"ce schema {path} --columns" in result.stderr
