"""The growth of each command's CPU time with the rows, files, groups or columns of its input."""

import re
import resource
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
import polars as pl
from inputs import generate_predictions
from jobs import CE

SCALE_FACTOR = 10
MAX_TIME_RATIO = 12
SHARD_GROUP_COUNT = 30
ERROR_STATUS = 2


class ScalingAxis(NamedTuple):
    """One dimension of the input, and the commands whose time must be linear in it."""

    name: str
    base_size: int
    write_inputs: Callable[[Path, int], None]  # writes the inputs of a size into a directory
    commands: tuple[str, ...]  # the arguments of ce, which runs in that directory


def make_score_frame(row_count, class_count, seed=0):
    """Return a data frame of ids, logits and labels. Every `seed` has the same ids and labels."""
    logits, labels = generate_predictions(row_count, class_count)
    logits += np.random.default_rng(seed).standard_normal(logits.shape, np.float32)
    frame = pl.from_numpy(logits, [f"logit_{index}" for index in range(class_count)], orient="row")
    return frame.with_columns(id=pl.format("r{}", pl.int_range(row_count)), label=labels)


def write_predictions(directory, row_count, class_count):
    """Write two models' predictions in several formats, with shuffled labels and a gradient."""
    frame = make_score_frame(row_count, class_count)
    frame.write_csv(directory / "a.csv")
    frame.write_parquet(directory / "a.parquet")
    frame.write_ndjson(directory / "a.jsonl")
    frame.drop("label").write_csv(directory / "unlabeled.csv")
    frame.select("id", "label").sample(fraction=1, shuffle=True, seed=0).write_csv(
        directory / "labels.csv"
    )
    make_score_frame(row_count, class_count, seed=1).write_csv(directory / "b.csv")
    logits, labels = frame.drop("id", "label").to_numpy(), frame["label"].to_numpy()
    np.savez(directory / "a.npz", logits=logits, labels=labels)
    np.savez(directory / "binary.npz", logits=logits[:, :2], labels=(labels == 1).astype(int))
    np.save(directory / "scores.npy", logits)
    subprocess.run(f"{CE} grad a.npz -o grad.npy", shell=True, check=True, cwd=directory)


def write_groups(directory, group_count):
    """Write two models' predictions with `group_count` groups of 4 rows, and stored results."""
    row_count = 4 * group_count
    users = np.random.default_rng(0).permutation(row_count) % group_count
    for name, seed in (("a", 0), ("b", 1)):
        frame = make_score_frame(row_count, 3, seed)
        frame = frame.with_columns(user=np.char.add("u", users.astype(str)), site=pl.lit("x, y"))
        frame.write_csv(directory / f"{name}.csv")
        command = f"{CE} eval {name}.csv --by user -o {name}.json"
        subprocess.run(command, shell=True, check=True, cwd=directory)


def write_shards(directory, shard_count):
    """Write `shard_count` CSV files, each with groups of its own, and the result of each."""
    frame = make_score_frame(2 * SHARD_GROUP_COUNT * shard_count, 3)
    frame = frame.with_columns(user=pl.format("u{}", pl.int_range(len(frame)) // 2))
    for index, shard in enumerate(frame.iter_slices(2 * SHARD_GROUP_COUNT)):
        shard.write_csv(directory / f"shard-{index}.csv")
    for name in ("loss", "eval"):
        command = f"{CE} {name} shard-*.csv --by user -f json"
        output = subprocess.check_output(command, shell=True, cwd=directory)
        for index, record in enumerate(orjson.loads(output)):
            (directory / f"{name}-{index}.json").write_bytes(orjson.dumps(record))


def write_integer_columns(directory, column_count, row_count=1000):
    """Write scores and two label files, each with `column_count` columns that could be a key.

    One label file shares these columns and is shuffled. The other has unrelated columns.
    """
    rng = np.random.default_rng(0)
    shared, unrelated = (
        pl.DataFrame(
            {
                f"{prefix}{index}": rng.choice(100 * row_count, row_count, replace=False)
                for index in range(column_count)
            }
        )
        for prefix in "fg"
    )
    frame = make_score_frame(row_count, 3).drop("id")
    shared.hstack(frame.drop("label")).write_csv(directory / "scores.csv")
    labels = shared.hstack(frame.select("label")).sample(fraction=1, shuffle=True, seed=0)
    labels.write_csv(directory / "labels.csv")
    unrelated.hstack(frame.select("label")).write_csv(directory / "unrelated.csv")


PREDICTION_COMMANDS = (
    "loss a.csv",
    "loss a.parquet",
    "loss a.jsonl",
    "loss unlabeled.csv --labels labels.csv",
    "loss a.csv --by label",
    "schema a.csv",
    "softmax a.csv -o output.csv",
    "softmax a.csv --top-k 2 -o output.csv",
    "log-softmax scores.npy -o output.npy",
    "logsumexp scores.npy -o output.npy",
    "entropy scores.npy -o output.npy",
    "grad a.csv --reduction mean -o output.parquet",
    "eval a.csv -f json",
    "eval a.npz --fit-temperature",
    "eval a.csv --reduction none -o output.parquet",
    "compare a.csv b.csv",
    "why a.npz --got 1.234567",
    "check a.npz --grad grad.npy --reduction sum",
    "dssm scores.npy",
)
AXES = (
    ScalingAxis(
        "rows",
        50_000,
        lambda directory, size: write_predictions(directory, size, 7),
        (*PREDICTION_COMMANDS, "eval binary.npz --auroc"),
    ),
    ScalingAxis(
        "columns",
        2000,
        lambda directory, size: write_predictions(directory, 100, size),
        PREDICTION_COMMANDS,
    ),
    ScalingAxis(
        "groups",
        15_000,
        write_groups,
        (
            "loss a.csv --by user -f csv",
            "loss a.csv --by user,site -f csv",
            "eval a.csv --by user -f json",
            "compare a.csv b.csv --by user",
            "merge a.json b.json",
        ),
    ),
    ScalingAxis(
        "files",
        300,
        write_shards,
        (
            "loss shard-*.csv",
            "eval shard-*.csv --by user",
            "grad shard-*.csv -o output.csv",
            "merge loss-*.json",
            "merge eval-*.json",
        ),
    ),
    ScalingAxis(
        "integer columns",
        10,
        write_integer_columns,
        ("loss scores.csv --labels labels.csv", "loss scores.csv --labels unrelated.csv"),
    ),
)


def ensure_inputs(directory, axis, size):
    """Write the inputs of `axis` at `size` unless they exist, and return their directory."""
    input_directory = directory / "scaling" / f"{axis.name}-{size}"
    if not input_directory.exists():
        partial_directory = input_directory.with_suffix(".partial")
        partial_directory.mkdir(parents=True, exist_ok=True)
        axis.write_inputs(partial_directory, size)
        partial_directory.rename(input_directory)
    return input_directory


def measure_cpu_time(arguments, directory):
    """Run ce with `arguments` in `directory`, and return its CPU seconds and its exit status."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    process = subprocess.run(f"{CE} {arguments}", shell=True, cwd=directory, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return seconds, process.returncode


def measure_scaling(directory, run_count, pattern):
    """Yield a table row for each command whose name matches `pattern`.

    A row has the name, the minimum CPU seconds at both sizes, their ratio, and
    whether that is within `MAX_TIME_RATIO`.
    """
    for axis in AXES:
        sizes = (axis.base_size, SCALE_FACTOR * axis.base_size)
        for arguments in axis.commands:
            name = f"{sizes[1]:,} {axis.name}: {arguments}"
            if not re.search(pattern, name):
                continue
            input_directories = [ensure_inputs(directory, axis, size) for size in sizes]
            (base_seconds, base_status), (full_seconds, full_status) = (
                min(measure_cpu_time(arguments, input_directory) for _ in range(run_count))
                for input_directory in input_directories
            )
            ratio = full_seconds / base_seconds
            verdict = "pass" if ratio <= MAX_TIME_RATIO else "FAIL"
            if ERROR_STATUS in (base_status, full_status):
                verdict += ", input refused"
            yield name, base_seconds, full_seconds, ratio, verdict
