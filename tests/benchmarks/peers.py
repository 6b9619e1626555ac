"""The scripts that a user would write instead of ce. Usage: python peers.py TASK ARGUMENT...

Each task prints the number that ce must agree with. The imports are lazy, so that a task's time
includes only the libraries that it uses.
"""

import sys

lazy import numpy as np
lazy import polars as pl
lazy import torch
lazy from scipy.optimize import minimize_scalar

# ce's defaults
BIN_COUNT = 15
TOP_K = 5
WORST_ROW_COUNT = 5
GAMMA = 5
IGNORE_INDEX = -100

CSV_BATCH_BYTES = 16 << 20
ROW_METRIC_NAMES = ("label", "loss", "confidence", "hit", "top_k_hit", "brier")


def compute_row_losses(logits, labels):
    """Return each row's cross-entropy. Overwrites `logits`, and computes in its dtype."""
    logits -= logits.max(axis=1, keepdims=True)
    label_logits = logits[np.arange(len(logits)), labels]
    return np.log(np.exp(logits, out=logits).sum(axis=1)) - label_logits


def compute_gradient(logits, labels):
    """Overwrite `logits` with softmax(logits) - one_hot(labels), and return it."""
    logits -= logits.max(axis=1, keepdims=True)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=1, keepdims=True)
    logits[np.arange(len(logits)), labels] -= 1
    return logits


def compute_row_metrics(logits, labels):
    """Return a (rows,) array for each of ROW_METRIC_NAMES. Overwrites `logits`."""
    rows = np.arange(len(labels))
    logits -= logits.max(axis=1, keepdims=True)
    label_logits = logits[rows, labels]
    hits = logits.argmax(axis=1) == labels
    top_k_hits = (logits > label_logits[:, None]).sum(axis=1) < TOP_K
    probabilities = np.exp(logits, out=logits)
    exp_sums = probabilities.sum(axis=1)
    probabilities /= exp_sums[:, None]
    squared_norms = np.einsum("nk,nk->n", probabilities, probabilities)
    brier_scores = squared_norms - 2 * probabilities[rows, labels] + 1
    return labels, np.log(exp_sums) - label_logits, 1 / exp_sums, hits, top_k_hits, brier_scores


def summarize_metrics(labels, losses, confidences, hits, top_k_hits, brier_scores):
    """Print the metrics of `ce eval` from their (rows,) arrays, and return the mean loss."""
    bin_indices = np.ceil(confidences * BIN_COUNT).astype(int) - 1
    ece = np.abs(np.bincount(bin_indices, confidences - hits)).sum() / len(labels)
    class_losses = np.bincount(labels, losses) / np.bincount(labels).clip(1)
    worst_rows = np.argpartition(losses, -WORST_ROW_COUNT)[-WORST_ROW_COUNT:]
    standard_error = losses.std(ddof=1) / len(labels) ** 0.5
    perplexity = np.exp(losses.mean())
    print(standard_error, perplexity, hits.mean(), top_k_hits.mean(), brier_scores.mean(), ece)
    print(class_losses.max(), worst_rows)
    return losses.mean()


def compute_pooled_mean(batches):
    """Return the mean over all values of the (rows,) arrays `batches`, summed in float64."""
    total, row_count = 0.0, 0
    for values in batches:
        total += values.sum(dtype=float)
        row_count += len(values)
    return total / row_count


def split_frame(frame):
    """Return the writable (rows, classes) logits of `frame`, and its labels."""
    labels = frame["label"].to_numpy().astype(int, copy=False)
    return frame.drop("label").to_numpy(writable=True), labels


def read_stdin_with_polars():
    yield split_frame(pl.read_csv(sys.stdin.buffer))


def read_stdin_in_batches():
    stdin = sys.stdin.buffer
    column_names = stdin.readline().decode().strip().split(",")
    schema = dict.fromkeys(column_names, pl.Float64)
    while chunk := stdin.read(CSV_BATCH_BYTES) + stdin.readline():
        yield split_frame(pl.read_csv(chunk, has_header=False, schema=schema))


def read_stdin_with_loadtxt():
    table = np.loadtxt(sys.stdin, delimiter=",", skiprows=1)
    yield table[:, :-1], table[:, -1].astype(int)


STDIN_READERS = frozendict(
    polars_whole=read_stdin_with_polars,
    polars_batches=read_stdin_in_batches,
    loadtxt=read_stdin_with_loadtxt,
)


def compute_stdin_loss(reader_name):
    batches = STDIN_READERS[reader_name]()
    return compute_pooled_mean(compute_row_losses(logits, labels) for logits, labels in batches)


def compute_file_loss(path):
    if path.endswith(".csv"):
        return compute_row_losses(*split_frame(pl.read_csv(path))).mean()
    readers = {"parquet": pl.read_parquet, "feather": pl.read_ipc, "jsonl": pl.read_ndjson}
    frame = readers[path.rpartition(".")[2]](path)
    logits = frame["logits"].explode().to_numpy(writable=True).reshape(len(frame), -1)
    return compute_row_losses(logits, frame["label"].to_numpy()).mean(dtype=float)


def compute_joined_loss(scores_path, labels_path):
    scores = pl.read_csv(scores_path)
    class_enum = pl.Enum(scores.columns[:-1])
    labels = pl.read_csv(labels_path).with_columns(pl.col("label").cast(class_enum).to_physical())
    return compute_row_losses(*split_frame(scores.join(labels, on="id").drop("id"))).mean()


def compute_loss_by_user(path):
    """Print each user's mean loss, and return the last."""
    frame = pl.read_csv(path)
    losses = frame.select("user", loss=compute_row_losses(*split_frame(frame.drop("user"))))
    loss = pl.col("loss")
    groups = losses.group_by("user", maintain_order=True).agg(pl.len(), loss.mean(), std=loss.std())
    print(groups.select("loss").write_csv(), end="")
    return groups["loss"][-1]


def write_gradient(path, output_path):
    frame = pl.read_csv(path)
    gradient = compute_gradient(*split_frame(frame))
    if output_path.endswith(".csv"):
        pl.from_numpy(gradient, frame.columns[:-1]).write_csv(output_path)
    else:
        pl.DataFrame({"grad": gradient}).write_ndjson(output_path)


def evaluate_csv(path):
    return summarize_metrics(*compute_row_metrics(*split_frame(pl.read_csv(path))))


def evaluate_by_user(path):
    """Compute the metrics overall and by user. Print each user's loss, and return the last."""
    frame = pl.read_csv(path)
    row_metrics = compute_row_metrics(*split_frame(frame.drop("user")))
    summarize_metrics(*row_metrics)
    rows = frame.select("user", **dict(zip(ROW_METRIC_NAMES, row_metrics))).with_columns(
        bin=(pl.col("confidence") * BIN_COUNT).ceil(), gap=pl.col("confidence") - pl.col("hit")
    )
    bin_gaps = rows.group_by("user", "bin").agg(pl.col("gap").sum().abs())
    groups = rows.group_by("user", maintain_order=True).agg(
        pl.len(), pl.col(ROW_METRIC_NAMES[1:]).mean(), std=pl.col("loss").std()
    )
    groups = groups.join(bin_gaps.group_by("user").sum(), on="user", maintain_order="left")
    print(groups.select("loss").write_csv(), end="")
    return groups["loss"][-1]


def compute_dssm_loss(path):
    """Return the DSSM loss of the first seven columns, of which the first is the positive."""
    scores = pl.read_csv(path, columns=range(7)).to_numpy(writable=True)
    scores *= GAMMA
    return compute_row_losses(scores, np.zeros(len(scores), int)).mean()


def fit_gamma(path):
    """Return the gamma that minimizes the DSSM loss, to about 8 digits."""
    scores = pl.read_csv(path).to_numpy()
    margins = scores[:, 1:] - scores[:, :1]

    def compute_loss(log_gamma):
        return np.log1p(np.exp(np.exp(log_gamma) * margins).sum(axis=1)).mean()

    return np.exp(minimize_scalar(compute_loss, bracket=(1.5, 2)).x)


def compute_torch_loss(path):
    """Return the next-token loss of the logits and labels in a torch.save file."""
    tensors = torch.load(path, mmap=True)
    logits = tensors["logits"].flatten(0, 1).float()
    next_tokens = tensors["labels"].roll(-1, 1)
    next_tokens[:, -1] = IGNORE_INDEX
    return torch.nn.functional.cross_entropy(logits, next_tokens.flatten()).item()


def compute_auroc(path):
    """Return the AUROC of a CSV of probabilities, from the rank sum of the positives."""
    is_positive = pl.col("label") == 1
    rank_sum = pl.col("probability").rank().filter(is_positive).sum()
    query = pl.scan_csv(path).select(rank_sum, is_positive.sum(), pl.len())
    rank_sum, positives, row_count = query.collect().row(0)
    return (rank_sum - positives * (positives + 1) / 2) / positives / (row_count - positives)


def compute_macro_f1(path):
    table = pl.read_csv(path)
    labels, predictions = table["label"].to_numpy(), table.drop("label").to_numpy().argmax(axis=1)
    hits = np.bincount(labels, labels == predictions)
    return np.mean(2 * hits / (np.bincount(labels) + np.bincount(predictions)))


def write_row_details(path, output_path):
    """Write the columns of `ce eval --reduction none` to a Parquet file."""
    table = pl.read_csv(path)
    labels, logits = table["label"].to_numpy(), table.drop("label").to_numpy()
    logits = logits - logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    probabilities, label_logits = np.exp(logits), logits[np.arange(len(labels)), labels]
    names = pl.Series(table.drop("label").columns)
    columns = {
        "label": names[labels],
        "prediction": names[logits.argmax(axis=1)],
        "confidence": probabilities.max(axis=1),
        "label_probability": np.exp(label_logits),
        "rank": 1 + (logits > label_logits[:, None]).sum(axis=1),
        "entropy": -np.einsum("nk,nk->n", probabilities, logits),
        "loss": -label_logits,
    }
    pl.DataFrame(columns).write_parquet(output_path, compression="uncompressed")


def read_mean_loss(path):
    return pl.read_parquet(path, columns=["loss"])["loss"].mean()


def read_last_entry(path):
    return np.load(path, mmap_mode="r")[-1, -1]


TASKS = frozendict(
    csv_loss=compute_stdin_loss,
    file_loss=compute_file_loss,
    joined_loss=compute_joined_loss,
    csv_by=compute_loss_by_user,
    csv_grad=write_gradient,
    csv_eval=evaluate_csv,
    csv_eval_by=evaluate_by_user,
    csv_dssm=compute_dssm_loss,
    fit_gamma=fit_gamma,
    torch_loss=compute_torch_loss,
    auroc=compute_auroc,
    macro_f1=compute_macro_f1,
    row_details=write_row_details,
    mean_loss=read_mean_loss,
    last_entry=read_last_entry,
)

if __name__ == "__main__":
    task_name, *arguments = sys.argv[1:]
    print(TASKS[task_name](*arguments))
