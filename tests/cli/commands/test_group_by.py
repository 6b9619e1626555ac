"""--by, class names from a file, and the hint about --shift."""

import csv
import json

import numpy as np
import pytest

import oracle
from samples import make_predictions, write_file

LOGITS, LABELS = make_predictions(60)
LOSSES = np.array(
    [oracle.compute_mean_loss([row], [label]) for row, label in zip(LOGITS, LABELS)], float
)
SOURCES = np.random.default_rng(3).choice(["web", "=news", "a, b"], 60)
GROUP_KEYS = list(dict.fromkeys(SOURCES))
CLASS_NAMES = ["3", "Ġthe", "0", "é", "4"]


def write_csv(path, rows=slice(None), **extra_columns):
    """Write the `rows` of the logits and of `extra_columns` to `path`."""
    columns = {f"z{index}": LOGITS[:, index] for index in range(5)} | extra_columns
    records = zip(*(values[rows].tolist() for values in columns.values()))
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([columns, *records])


@pytest.fixture(autouse=True)
def write_inputs(ce, set_buffer_sizes):
    set_buffer_sizes(400)
    write_csv("p.csv", source=SOURCES, label=LABELS)
    np.savez("s.npz", logits=LOGITS.reshape(6, 10, 5), labels=LABELS.reshape(6, 10))


@pytest.mark.parametrize("command", ["loss", "eval"])
def test_each_group_has_its_row_count_loss_and_standard_error(ce, command):
    result = ce.get_json(f"{command} p.csv --by source")
    assert result["loss"] == pytest.approx(LOSSES.mean())
    assert [group["group"] for group in result["groups"]] == GROUP_KEYS
    for group in result["groups"]:
        losses = LOSSES[group["group"] == SOURCES]
        expected = len(losses), losses.mean(), losses.std(ddof=1) / len(losses) ** 0.5
        assert (group["rows"], group["loss"], group["standard_error"]) == pytest.approx(expected)


def test_group_metrics_equal_those_of_a_file_of_its_rows(ce):
    options = "--weight-column w --label-smoothing 0.1 --class-weights 1 2 3 4 5"
    weights = np.arange(60) % 4
    write_csv("p.csv", source=SOURCES, label=LABELS, w=weights)
    write_csv("subset.csv", GROUP_KEYS[1] == SOURCES, label=LABELS, w=weights)
    group = ce.get_json(f"eval p.csv --by source {options}")["groups"][1]
    expected = ce.get_json(f"eval subset.csv {options}") | {"group": GROUP_KEYS[1]}
    assert group == pytest.approx({key: expected[key] for key in group})


def test_sequence_position_and_label_need_no_column(ce):
    sequence_losses = LOSSES.reshape(6, 10)
    assert ce.get_values("loss s.npz --by sequence") == pytest.approx(sequence_losses.mean(1))
    assert ce.get_values("loss s.npz --by position") == pytest.approx(sequence_losses.mean(0))
    label_losses = [LOSSES[label == LABELS].mean() for label in dict.fromkeys(LABELS)]
    assert ce.get_values("loss s.npz --by label") == pytest.approx(label_losses)
    assert len(ce.get_values("loss s.npz --by position --shift")) == 9


def test_numeric_group_column_is_not_a_score(ce):
    write_csv("p.csv", z5=np.resize([0.5, 1.5], 60), label=LABELS)
    assert ce.get_values("loss p.csv --by z5") == pytest.approx(LOSSES.reshape(30, 2).mean(0))


def test_group_column_may_be_in_the_label_file(ce):
    write_csv("z.csv", id=np.arange(60))
    rows = [f'{index},{LABELS[index]},"{SOURCES[index]}"' for index in reversed(range(60))]
    write_file("y.csv", "\n".join(["id,label,usage", *rows]))
    expected = [LOSSES[key == SOURCES].mean() for key in GROUP_KEYS]
    assert ce.get_values("loss z.csv --labels y.csv --by usage") == pytest.approx(expected)


def test_group_keys_are_unicode_normalized(ce):
    write_file("p.csv", "town,a,b\nNîmes,1.5,0\nNi\u0302mes,2.5,0\n")
    groups = ce.get_json("loss p.csv -t 0 --by town")["groups"]
    assert [group["rows"] for group in groups] == [2]


def test_groups_of_shards_merge_by_key(ce):
    for name, rows in {"a": slice(2), "b": slice(2, 60)}.items():
        write_csv(f"{name}.csv", rows, source=SOURCES, label=LABELS)
        ce(f"eval {name}.csv --by source -o {name}.json")
    expected = ce.get_json("eval p.csv --by source")["groups"]
    assert ce.get_json("merge a.json b.json")["groups"] == list(map(pytest.approx, expected))
    expected_losses = [group["loss"] for group in expected]
    assert ce.get_values("loss a.csv b.csv --by source") == pytest.approx(expected_losses)
    ce("eval b.csv -o b.json")
    assert "--by" in ce.get_error("merge a.json b.json")


def test_groups_with_the_same_key_are_not_merged(ce):
    assert "a key repeats" in ce.get_error("loss s.npz s.npz --by label --names a a b c d")


@pytest.mark.parametrize("file_count", [2, 3])
def test_sequences_of_different_files_are_distinct_groups(ce, file_count):
    expected = np.tile(LOSSES.reshape(6, 10).mean(1), file_count)
    assert ce.get_values(f"loss {'s.npz ' * file_count} --by sequence") == pytest.approx(expected)


def test_table_lists_the_worst_groups_and_csv_lists_all(ce):
    write_csv("p.csv", doc=np.array([f"={index}" for index in range(60)]), label=LABELS)
    output = ce("loss p.csv --by doc")
    assert "20 of 60 groups" in output
    assert output.split("\n\n")[1].split()[3] == f"={LOSSES.argmax()}"
    rows = list(csv.DictReader(ce("loss p.csv --by doc -f csv").splitlines()))
    assert [row["doc"] for row in rows] == [f"'={index}" for index in range(60)]


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("n.txt", "\ufeff" + "\r\n".join(CLASS_NAMES) + "\r\n"),
        ("n.json", json.dumps(CLASS_NAMES)),
        (
            "vocab.json",
            json.dumps({name: CLASS_NAMES.index(name) for name in sorted(CLASS_NAMES[:4])}),
        ),
        (
            "tokenizer.json",
            json.dumps({"model": {"vocab": [[name, -1.5] for name in CLASS_NAMES]}}),
        ),
        ("config.json", json.dumps({"id2label": dict(enumerate(CLASS_NAMES)), "layers": 2})),
    ],
)
def test_label_groups_take_their_names_from_a_file(ce, path, content):
    write_file(path, content)
    groups = ce.get_json(f"loss s.npz --by label --names {path}")["groups"]
    expected = {name: LOSSES[label == LABELS].mean() for label, name in enumerate(CLASS_NAMES)}
    assert {group["group"]: group["loss"] for group in groups} == pytest.approx(expected)
    assert "would" in ce.get_error(f"loss s.npz --names {path} -f json -o {path}")


@pytest.mark.parametrize("chunk_bytes", [60, 10**6])
def test_quoting_and_padding_do_not_change_the_group_key(ce, set_buffer_sizes, chunk_bytes):
    set_buffer_sizes(chunk_bytes)
    cells_by_key = {
        "café": ["café", '"café"', " café\u00a0", "cafe\u0301"],
        'a "b" c': ['"a ""b"" c"', 'a "b" c'],
        " x": ['" x"'],
        "x": ["x", " x", '"x"', ' "x" '],
        "": ["", '""'],
    }
    rows = [f"1.5,-2.5,{cell},0\n" for cells in cells_by_key.values() for cell in cells]
    write_file("g.csv", "a,b,source,label\n" + "".join(rows * 30))
    groups = ce.get_json("loss g.csv --by source")["groups"]
    expected = [(key, 30 * len(cells)) for key, cells in cells_by_key.items()]
    assert [(group["group"], group["rows"]) for group in groups] == expected
