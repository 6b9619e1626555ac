"""A seeded generator of tables of predictions, in the layouts of common tools."""

import csv
import gzip
import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from samples import write_torch_file

CLASSES = [
    ["cat", "dog", "bird", "fish", "frog", "horse"],
    ["win", "draw", "loss"],
    ["Iris-setosa", "Iris-versicolor", "Iris-virginica"],
    ["very bad", "bad", "fair", "good", "very good"],
    ["B-PER", "I-PER", "B-LOC", "I-LOC", "O"],
    ["ham", "spam"],
]
LOGIT_NAMES = ["{name}", "logit_{k}", "logits_{name}", "{name}_logit", "class_{k}", "z{k}", "{k}"]
LOGIT_NAMES += ["score_{name}", "out_{k}", "V{k1}"]
PROBABILITY_NAMES = ["{name}", "p{k}", "prob_{name}", "P({name})", ".pred_{name}", "{name}_proba"]
PROBABILITY_NAMES += ["{k}", "prob.{name}", "confidence({name})", "prediction_score_{k}"]
LIST_NAMES = ["logits", "predictions", "scores", "y_pred", "outputs"]
BINARY_NAMES = ["prob", "y_proba", "oof_pred", "probability", "p1"]
LABEL_NAMES = ["label", "Target", "y", "y_true", "class", "true_label", "truth", "Actual", "gold"]
LABEL_NAMES += ["ground_truth", "obs", "label_ids", "y_test", "outcome"]
FORMATS = ["csv", "tsv", "csv.gz", "jsonl", "json", "parquet", "feather", "npz", "pt"]


class GeneratedTable(NamedTuple):
    columns: dict
    loss: float


def generate_table(seed):
    """Return scores in a random layout, with labels and randomly inserted non-score columns."""
    random = np.random.default_rng(seed)

    def choose_item(items):
        return items[random.integers(len(items))]

    names = choose_item(CLASSES)
    names, row_count = names[: random.integers(2, len(names) + 1)], int(10 ** random.uniform(1, 3))
    labels = random.choice(len(names), row_count, p=random.dirichlet(np.full(len(names), 8)))
    logits = random.normal(size=(row_count, len(names))) * random.uniform(0.7, 3)
    logits[np.arange(row_count), labels] += random.uniform(0.5, 4)
    logits = logits.round(choose_item([2, 4, 6, 15]))
    log_probabilities = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    probabilities, loss = (
        np.exp(log_probabilities),
        float(-log_probabilities[np.arange(row_count), labels].mean()),
    )

    style, has_named_labels = (
        choose_item(["logits"] * 3 + ["probabilities"] * 4 + ["list", "binary"]),
        False,
    )
    if style == "binary" and len(names) == 2:
        scores = {choose_item(BINARY_NAMES): probabilities[:, 1]}
    elif style in ("list", "binary"):
        scores = {choose_item(LIST_NAMES): choose_item([logits, probabilities])}
    else:
        template = choose_item(LOGIT_NAMES if style == "logits" else PROBABILITY_NAMES)
        column_names = [template.format(name=name, k=k, k1=k + 1) for k, name in enumerate(names)]
        scores = dict(zip(column_names, (logits if style == "logits" else probabilities).T))
        has_named_labels = "{name}" in template and random.random() < 0.6

    def format_labels(labels):
        return np.array(names)[labels] if has_named_labels else labels

    extra_columns = {
        "id": random.permutation(row_count) + 1000,
        "case": np.arange(row_count),
        "epoch": np.full(row_count, 7),
        "fold": random.integers(5, size=row_count),
        "age": random.integers(18, 90, row_count),
        "text": np.array([f"#{i}, as seen" for i in range(row_count)]),
        "source": random.choice(["web", "news"], row_count),
        "pred": format_labels(logits.argmax(axis=1)),
        "correct": logits.argmax(axis=1) == labels,
        "confidence": probabilities.max(axis=1),
        "nll": -log_probabilities[np.arange(row_count), labels],
        "latency": random.gamma(2, 30, row_count),
        "income": random.lognormal(10, 1, row_count).round(2),
        "quality": random.random(row_count),
        "timestamp": 1.7e9 + random.random(row_count).cumsum(),
    }
    columns = list(scores.items())
    columns.insert(
        choose_item([0, len(columns)]), (choose_item(LABEL_NAMES), format_labels(labels))
    )
    for name in random.choice(list(extra_columns), random.integers(5), replace=False).tolist():
        columns.insert(random.integers(len(columns) + 1), (name, extra_columns[name]))
    return GeneratedTable(dict(columns), loss)


def write_table(columns, format_name):
    """Write `columns` in the format `format_name`, and return the file's name."""
    name, lists = f"table.{format_name}", {key: array.tolist() for key, array in columns.items()}
    records = [dict(zip(lists, row)) for row in zip(*lists.values())]
    if format_name in ("csv", "tsv", "csv.gz"):
        with (gzip.open if format_name.endswith("gz") else open)(name, "wt", newline="") as file:
            writer = csv.writer(file, delimiter="\t" if format_name == "tsv" else ",")
            writer.writerows([list(lists), *zip(*lists.values())])
    elif format_name in ("json", "jsonl"):
        with open(name, "w") as file:
            file.write(
                json.dumps(records)
                if format_name == "json"
                else "\n".join(map(json.dumps, records))
            )
    elif format_name == "parquet":
        pq.write_table(pa.table(lists), name)
    elif format_name == "feather":
        with pa.ipc.new_file(name, pa.table(lists).schema) as file:
            file.write_table(pa.table(lists), max_chunksize=300)
    elif format_name == "npz":
        np.savez(name, **columns)
    else:
        write_torch_file(
            name, {k: lists[k] if a.dtype.kind == "U" else a for k, a in columns.items()}
        )
    return name
