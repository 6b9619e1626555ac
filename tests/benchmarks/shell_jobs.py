"""The benchmarks of live pipes, exit-status checks, --metric, --top-k and ce entropy."""

import json
import shlex
import subprocess
import time
from pathlib import Path

import inputs
import numpy as np
from inputs import MB
from jobs import (
    CE,
    FLOAT32_KL_RTOL,
    PYTHON,
    VOCABULARY_SIZE,
    BenchmarkJob,
    make_array_job,
    make_table_job,
)

SHELL_SCRIPT = f"{PYTHON} {shlex.quote(str(Path(__file__).with_name('shell_peers.py')))}"
LINE_BUFFERED_LOSS = f"{CE} loss --reduction none --line-buffered -f value"
LINE_COUNT = 10_000


def format_lines(class_count, line_count, is_json=True):
    """Return the header, which may be empty, and `line_count` lines of logits with a label."""
    logits, labels = inputs.generate_predictions(line_count, class_count, "float64")
    rows = zip(logits.tolist(), labels.tolist())
    if is_json:
        return "", [json.dumps({"logits": row, "label": label}) + "\n" for row, label in rows]
    header = "".join(f"logit_{index}," for index in range(class_count)) + "label\n"
    return header, [",".join(map(str, [*row, label])) + "\n" for row, label in rows]


def iter_shell_jobs(directory):
    path = directory / "lines.jsonl"
    path.write_text("".join(format_lines(10, LINE_COUNT)[1]))
    yield BenchmarkJob(
        f"loss --line-buffered, {LINE_COUNT:,} JSON lines",
        f"cat {path} | {LINE_BUFFERED_LOSS}",
        {"Python loop": f"cat {path} | {SHELL_SCRIPT} lines"},
    )

    logits, labels = inputs.ensure_logits_npy(directory, VOCABULARY_SIZE, 200 * MB)
    for command in ("softmax", "log-softmax"):
        yield BenchmarkJob(
            f"{command} --top-k 5, .npy",
            f"{CE} {command} {logits} --top-k 5",
            {"NumPy, blocks": f"{SHELL_SCRIPT} top_k {logits} {command}"},
        )
    peer_commands = {"NumPy, blocks": f"{SHELL_SCRIPT} entropy {logits}"}
    yield BenchmarkJob("entropy, .npy", f"{CE} entropy {logits}", peer_commands)

    yield make_array_job(
        "loss --max-loss, .npy",
        f"loss {logits} --labels {labels} --max-loss 100",
        f"loss {logits} {labels}",
    )
    # The model with noise is A, so that B passes.
    noisy_logits, _ = inputs.ensure_logits_npy(directory, VOCABULARY_SIZE, 200 * MB, noise=0.1)
    yield make_array_job(
        "compare --fail-if-worse, two .npy",
        f"compare {noisy_logits} {logits} --labels {labels} --fail-if-worse",
        f"compare {noisy_logits} {logits} {labels}",
        rtol=FLOAT32_KL_RTOL,
    )

    path = inputs.ensure_logits_csv(directory, 7)
    yield make_table_job("eval --metric, CSV", f"eval {path} --metric loss", f"csv_eval {path}")
    yield make_table_job(
        "dssm --scale --max-loss, CSV",
        f"dssm {path} --columns 1-7 --scale 5 --max-loss 100",
        table_task=f"csv_dssm {path}",
    )


def time_answers(header, lines):
    """Send `lines` one at a time, and return the milliseconds until each answer but the first."""
    durations = []
    with subprocess.Popen(
        shlex.split(LINE_BUFFERED_LOSS), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        process.stdin.write(header)
        for line in lines:
            start = time.perf_counter()
            process.stdin.write(line)
            process.stdin.flush()
            float(process.stdout.readline())
            durations.append(1000 * (time.perf_counter() - start))
    return durations[1:]


def measure_latency():
    """Yield the name, and the median, 99th percentile and maximum latency in ms, of each input."""
    for class_count, line_count in ((10, LINE_COUNT), (1000, 1000)):
        for format_name in ("CSV", "JSON Lines"):
            durations = time_answers(*format_lines(class_count, line_count, format_name != "CSV"))
            name = f"--line-buffered, {format_name}, {class_count:,} classes"
            yield name, *np.percentile(durations, [50, 99, 100]).tolist()
