"""Generates a case from a seed: its files, its command and its expected loss."""

import csv
import io
import json
import shlex
from dataclasses import dataclass
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trap_tables.ordinary import CONTROL_BUILDERS, ORDINARY_BUILDERS
from trap_tables.predictions import Simulator
from trap_tables.traps import TRAP_BUILDERS

KINDS = ("control", "ordinary", "trap", "trap")
FORMAT_WEIGHTS = {"csv": 12, "r.csv": 2, "tsv": 1, "jsonl": 3, "parquet": 2}


@dataclass(frozen=True)
class Case:
    """An input of `ce loss`.

    Any of `expected_losses` is correct; it is empty if no loss follows from the files. With
    `requires_error`, a loss is correct only as the result of a suggested command.
    """

    seed: int
    kind: str
    trap: str | None
    files: dict[str, bytes]
    arguments: tuple[str, ...]
    stdin_name: str | None
    expected_losses: tuple[float, ...]
    requires_error: bool
    description: str

    @property
    def is_control(self):
        return self.kind == "control"

    @property
    def stdin(self):
        return self.files[self.stdin_name] if self.stdin_name else b""

    @property
    def command(self):
        redirection = f" < {self.stdin_name}" if self.stdin_name else ""
        return f"ce {shlex.join(self.arguments)}{redirection}"

    def write_files(self, directory):
        directory.mkdir(parents=True, exist_ok=True)
        for name, content in self.files.items():
            (directory / name).write_bytes(content)


def serialize_table(columns, file_format):
    """Return `columns` as the bytes of a file. Every format preserves the values exactly."""
    if file_format in ("jsonl", "parquet"):
        columns = {name or "index": values for name, values in columns.items()}
    rows = zip(*columns.values(), strict=True)
    buffer, text = io.BytesIO(), io.StringIO()
    match file_format:
        case "npz":
            np.savez(buffer, **columns)
        case "parquet":
            pq.write_table(pa.table(columns), buffer)
        case "jsonl":
            text.writelines(json.dumps(dict(zip(columns, row))) + "\n" for row in rows)
        case _:
            writer = csv.writer(
                text,
                delimiter="\t" if file_format == "tsv" else ",",
                lineterminator="\n",
                quoting=csv.QUOTE_NONNUMERIC if file_format == "r.csv" else csv.QUOTE_MINIMAL,
            )
            writer.writerows([list(columns), *rows])
    return buffer.getvalue() or text.getvalue().encode()


def generate_case(seed):
    """Return the case of `seed`. Consecutive seeds cycle through the kinds and the traps."""
    random = Random(seed)
    cycle, position = divmod(seed, len(KINDS))
    kind, trap = KINDS[position], None
    if kind == "trap":
        trap_index = cycle * KINDS.count("trap") + position - KINDS.index("trap")
        trap = list(TRAP_BUILDERS)[trap_index % len(TRAP_BUILDERS)]
        builder = TRAP_BUILDERS[trap]
    else:
        builder = random.choice(CONTROL_BUILDERS if kind == "control" else ORDINARY_BUILDERS)
    simulator = Simulator(random)
    draft = builder(simulator)

    file_format = draft.file_format or random.choices(*zip(*FORMAT_WEIGHTS.items()))[0]
    name = f"{random.choice(('preds', 'oof', 'submission', 'results'))}.{file_format}"
    files = {name: serialize_table(draft.columns, file_format)}
    uses_stdin = file_format not in ("npz", "parquet") and random.random() < 0.12
    arguments = ["loss"] if uses_stdin else ["loss", name]
    if draft.label_columns:
        label_name = f"{random.choice(('labels', 'solution', 'truth'))}.{file_format}"
        files[label_name] = serialize_table(draft.label_columns, file_format)
        arguments += ["--labels", label_name]
    return Case(
        seed=seed,
        kind=kind,
        trap=trap,
        files=files,
        arguments=tuple(arguments),
        stdin_name=name if uses_stdin else None,
        expected_losses=draft.expected_losses,
        requires_error=draft.requires_error,
        description=" ".join(f"{key}={value}" for key, value in simulator.description.items()),
    )
