"""Scripts that do the work of shell_jobs.py. Usage: python shell_peers.py TASK ARGUMENT..."""

import csv
import json
import math
import sys

lazy import numpy as np

BATCH_ELEMENTS = 1 << 17  # A batch of this size stays in the CPU cache.
TOP_CLASS_COUNT = 5


def answer_lines():
    """Print and flush the loss of each JSON record on stdin."""
    for line in sys.stdin:
        record = json.loads(line)
        logits = record["logits"]
        maximum = max(logits)
        logsumexp = maximum + math.log(sum(math.exp(logit - maximum) for logit in logits))
        print(logsumexp - logits[record["label"]], flush=True)


def iter_log_probabilities(path):
    """Yield the float64 log-softmax of each batch of the .npy file `path`."""
    logits = np.load(path, mmap_mode="r")
    batch_size = max(1, BATCH_ELEMENTS // logits.shape[1])
    for start in range(0, len(logits), batch_size):
        batch = logits[start : start + batch_size].astype(np.float64)
        batch -= batch.max(axis=1, keepdims=True)
        batch -= np.log(np.exp(batch).sum(axis=1, keepdims=True))
        yield batch


def write_entropies(path):
    for batch in iter_log_probabilities(path):
        print(*(-np.einsum("nk,nk->n", np.exp(batch), batch)).tolist(), sep="\n")


def write_top_classes(path, activation):
    writer = csv.writer(sys.stdout)
    for batch in iter_log_probabilities(path):
        indices = np.argpartition(batch, -TOP_CLASS_COUNT)[:, -TOP_CLASS_COUNT:]
        order = np.argsort(-np.take_along_axis(batch, indices, axis=1))
        indices = np.take_along_axis(indices, order, axis=1)
        values = np.take_along_axis(batch, indices, axis=1)
        if activation == "softmax":
            values = np.exp(values)
        writer.writerows(map(list.__add__, indices.tolist(), values.tolist()))


TASKS = frozendict(lines=answer_lines, entropy=write_entropies, top_k=write_top_classes)

if __name__ == "__main__":
    TASKS[sys.argv[1]](*sys.argv[2:])
