"""Jobs for workbooks, pickles, directories of part files and nested JSON runs.

As a script, it is their peer. Usage: python saved_files.py loss|dssm PATH
"""

import json
import pickle
import sys
from pathlib import Path
from shlex import quote

import numpy as np
lazy import inputs
lazy import jobs
lazy import openpyxl
lazy import orjson
lazy import polars as pl
lazy import torch
lazy from python_calamine import CalamineWorkbook

CLASS_COUNT = 12
WORKBOOK_ROW_COUNT = 100_000
PART_COUNT = 16
QUERY_COUNT, RUN_DEPTH = 2000, 1000
GAMMA = 5  # ce's default


def write_workbook(path):
    frame = inputs.make_frame(*inputs.generate_predictions(WORKBOOK_ROW_COUNT, CLASS_COUNT))
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()
    for row in (frame.columns, *frame.iter_rows()):
        sheet.append(row)
    workbook.save(path)


def generate_arrays():
    logits, labels = inputs.generate_predictions(inputs.LARGE_ROW_COUNT, CLASS_COUNT)
    return {"logits": logits, "labels": labels}


def write_parts(path):
    path.mkdir()
    frame = inputs.make_frame(*generate_arrays().values())
    for index, part in enumerate(frame.iter_slices(len(frame) // PART_COUNT)):
        part.write_parquet(path / f"part-{index}.parquet")


def write_run(path):
    """Write a run, and judgments in which each query's first document is relevant."""
    scores = np.random.default_rng(0).random((QUERY_COUNT, RUN_DEPTH)).round(6).tolist()
    run = {
        f"q{query}": {f"d{query + rank}": score for rank, score in enumerate(row)}
        for query, row in enumerate(scores)
    }
    path.write_text(json.dumps(run))
    judgments = {query: {next(iter(documents)): 1} for query, documents in run.items()}
    path.with_suffix(".qrels").write_text(json.dumps(judgments))


def iter_saved_file_jobs(directory):
    writers = {
        "book.xlsx": write_workbook,
        "arrays.pkl": lambda path: path.write_bytes(pickle.dumps(generate_arrays())),
        "dictionary.npy": lambda path: np.save(path, generate_arrays()),
        "numpy-values.pt": lambda path: torch.save(generate_arrays(), path),
        "parts": write_parts,
        "nested-run.json": write_run,
    }
    for name, write_file in writers.items():
        path = directory / name
        if not path.exists():
            write_file(path)
        command = "dssm" if write_file is write_run else "loss"
        options = f" --labels {path.with_suffix('.qrels')}" if command == "dssm" else ""
        yield jobs.BenchmarkJob(
            f"{command}, {name}",
            f"{jobs.CE} {command} {path}{options} -f value",
            {"script": f"{jobs.PYTHON} {quote(__file__)} {command} {path}"},
            jobs.FLOAT32_RTOL,
        )


def load_arrays(path):
    """Return the logits and the labels at `path`, through the usual library for its format."""
    match path.suffix:
        case ".pkl":
            return pickle.loads(path.read_bytes()).values()
        case ".npy":
            return np.load(path, allow_pickle=True).item().values()
        case ".pt":
            return torch.load(path, weights_only=False).values()
        case ".xlsx":
            sheet = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False)
            table = np.array(sheet.to_python()[1:])
        case _:
            table = pl.read_parquet(path).to_numpy()
    return table[:, :-1], table[:, -1].astype(int)


def compute_mean_loss(logits, labels):
    shifted = logits - logits.max(axis=1, keepdims=True)
    losses = np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(labels)), labels]
    return losses.mean(dtype=np.float64)


def load_run(path):
    """Return the scaled scores of the run at `path`, and each query's relevant rank."""
    run, judgments = (orjson.loads(p.read_bytes()) for p in (path, path.with_suffix(".qrels")))
    ranks = [list(documents).index(*judgments[query]) for query, documents in run.items()]
    return GAMMA * np.array([list(documents.values()) for documents in run.values()]), ranks


if __name__ == "__main__":
    load_input = {"loss": load_arrays, "dssm": load_run}[sys.argv[1]]
    print(compute_mean_loss(*load_input(Path(sys.argv[2]))))
