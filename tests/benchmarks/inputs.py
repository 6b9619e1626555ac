"""The input files of the benchmark, generated from fixed seeds.

Each `ensure_*` function writes its files into `directory` unless they exist, and returns their
paths.
"""

import json
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
lazy import torch

MB = 10**6
LARGE_ROW_COUNT = 1_600_000  # About 200 MB of text at 12 classes
SLOW_PATH_CASES = ("masks", "huge offsets", "90% ignored")
IGNORE_INDEX = -100


def generate_predictions(row_count, class_count, dtype=np.float32, seed=0):
    """Return the (rows, classes) logits of a moderately accurate classifier, and its labels."""
    rng = np.random.default_rng(seed)
    logits = (3 * rng.standard_normal((row_count, class_count), np.float32)).astype(dtype)
    labels = rng.integers(class_count, size=row_count)
    logits[np.arange(row_count), labels] += 6
    return logits, labels


def make_frame(scores, labels, class_names=None):
    """Return a data frame with a column for each class of `scores`, and a `label` column."""
    return pl.from_numpy(scores, class_names, orient="row").with_columns(label=labels)


def ensure_logits_csv(directory, class_count, long_digits=False):
    """Write 200 MB of logits and labels, in NumPy's default `%.18e` if `long_digits` is set."""
    path = directory / f"{class_count}{'e' if long_digits else ''}.csv"
    if not path.exists():
        bytes_per_logit = 25.5 if long_digits else 10.3
        bytes_per_row = bytes_per_logit * class_count + 2
        logits, labels = generate_predictions(int(200 * MB / bytes_per_row), class_count)
        class_names = [f"c{index}" for index in range(class_count)]
        if long_digits:
            header = ",".join([*class_names, "label"])
            table = np.column_stack([logits, labels])
            np.savetxt(path, table, delimiter=",", header=header, comments="")
        else:
            make_frame(logits, labels, class_names).write_csv(path)
    return path


def ensure_probabilities_csv(directory, row_count=1_400_000, class_count=7):
    """Write float64 probabilities and labels."""
    path = directory / "probabilities.csv"
    if not path.exists():
        logits, labels = generate_predictions(row_count, class_count, np.float64)
        probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        class_names = [f"c{index}" for index in range(class_count)]
        make_frame(probabilities, labels, class_names).write_csv(path)
    return path


def ensure_binary_csv(directory, row_count=7_000_000):
    """Write an id, the probability of the positive class and a label for each row."""
    path = directory / "binary.csv"
    if not path.exists():
        logits, labels = generate_predictions(row_count, 2, np.float64)
        probabilities = 1 / (1 + np.exp((logits[:, 0] - logits[:, 1]) / 3))
        columns = {"id": np.arange(row_count), "probability": probabilities, "label": labels}
        pl.DataFrame(columns).write_csv(path)
    return path


def ensure_grouped_csv(directory, row_count=LARGE_ROW_COUNT, user_count=100_000):
    """Write logits, labels and a `user` column with `user_count` distinct values."""
    path = directory / "users.csv"
    if not path.exists():
        user_indices = np.random.default_rng(1).integers(user_count, size=row_count)
        users = np.char.add("u", user_indices.astype(str))
        make_frame(*generate_predictions(row_count, 12)).with_columns(user=users).write_csv(path)
    return path


def ensure_cosines_csv(directory, row_count=2_000_000, negative_count=7):
    """Write the cosines of one positive and `negative_count` negatives for each query."""
    path = directory / "cosines.csv"
    if not path.exists():
        means = [0.6] + [0.3] * negative_count
        cosines = np.random.default_rng(0).normal(means, 0.1, (row_count, len(means))).clip(-1, 1)
        names = ["pos", *(f"neg_{index + 1}" for index in range(negative_count))]
        pl.from_numpy(cosines.astype(np.float32), names).write_csv(path)
    return path


def ensure_logits_npy(directory, class_count, byte_count=770 * MB, dtype="float32", noise=0):
    """Write logits that occupy `byte_count` bytes as float32, and their labels.

    A nonzero `noise` is the standard deviation of a perturbation that simulates a second model.
    """
    logits_path = directory / f"z{class_count}-{byte_count}-{dtype}-{noise}.npy"
    labels_path = directory / f"y{class_count}-{byte_count}.npy"
    if not logits_path.exists():
        row_count = byte_count // np.dtype(np.float32).itemsize // class_count
        logits, labels = generate_predictions(row_count, class_count, dtype)
        if noise:
            logits += noise * np.random.default_rng(1).standard_normal(logits.shape, np.float32)
        np.save(labels_path, labels)
        np.save(logits_path, logits)
    return logits_path, labels_path


def ensure_slow_path_npy(directory, case, row_count=20_000, class_count=5000):
    """Write logits and labels that miss the kernel's fast path, for a `case` of SLOW_PATH_CASES."""
    case_index = SLOW_PATH_CASES.index(case)
    logits_path = directory / f"z-{case_index}.npy"
    labels_path = directory / f"y-{case_index}.npy"
    if not labels_path.exists():
        logits, labels = generate_predictions(row_count, class_count)
        if case == "masks":
            last_unmasked = np.maximum(labels, class_count // 2)
            logits[np.arange(class_count) > last_unmasked[:, None]] = -np.inf
        elif case == "huge offsets":
            logits += 1e4
        else:
            labels[np.arange(row_count) % 100 >= 10] = IGNORE_INDEX
        np.save(logits_path, logits)
        np.save(labels_path, labels)
    return logits_path, labels_path


def ensure_multi_label_npy(directory, row_count=1_000_000, column_count=80):
    """Write independent logits and their binary targets, of which 5% are positive."""
    logits_path = directory / "z-multi.npy"
    labels_path = directory / "y-multi.npy"
    if not labels_path.exists():
        is_positive = np.random.default_rng(1).random((row_count, column_count)) < 0.05
        logits, _ = generate_predictions(row_count, column_count)
        np.save(logits_path, logits + np.float32(8) * is_positive - 4)
        np.save(labels_path, is_positive.astype(np.uint8))
    return logits_path, labels_path


def ensure_kernel_output(directory, class_count=8000):
    """Write logits, labels, and the float32 gradient of their summed loss."""
    logits_path, labels_path = ensure_logits_npy(directory, class_count, 200 * MB)
    gradient_path = directory / "kernel-grad.npy"
    if not gradient_path.exists():
        logits, labels = np.load(logits_path), np.load(labels_path)
        gradient = np.exp(logits - logits.max(axis=1, keepdims=True))
        gradient /= gradient.sum(axis=1, keepdims=True)
        gradient[np.arange(len(labels)), labels] -= 1
        np.save(gradient_path, gradient)
    return logits_path, labels_path, gradient_path


def ensure_language_model_dump(directory, shape=(8, 512), vocabulary_size=50_257):
    """Write bfloat16 logits and unshifted labels of (sequences, length) `shape` with torch.save."""
    path = directory / "model.pt"
    if not path.exists():
        predictions = generate_predictions(shape[0] * shape[1], vocabulary_size)
        logits, next_tokens = map(torch.from_numpy, predictions)
        labels = next_tokens.reshape(shape).roll(1, 1)
        torch.save({"logits": logits.reshape(*shape, -1).bfloat16(), "labels": labels}, path)
    return path


def ensure_trec_run(directory, query_count=7000, depth=1000):
    """Write a run of `depth` documents per query, and qrels with one relevant document each."""
    run_path = directory / "run.trec"
    qrels_path = directory / "qrels.txt"
    if not qrels_path.exists():
        rng = np.random.default_rng(0)
        ranks = np.tile(np.arange(1, depth + 1), query_count)
        query_ids = rng.choice(10**6, query_count, replace=False)
        run = pl.DataFrame({"query": query_ids.repeat(depth)}).with_columns(
            q0=pl.lit("Q0"),
            doc=rng.integers(8800, size=len(ranks)) * depth + ranks,  # Unique within a query
            rank=ranks,
            score=-np.sort(rng.normal(size=(query_count, depth)).round(6)).ravel(),
            tag=pl.lit("dense"),
        )
        relevant_ranks = rng.geometric(0.2, query_count)
        relevant_rows = run[np.arange(query_count) * depth + relevant_ranks - 1]
        qrels = relevant_rows.select("query", "q0", "doc", pl.lit(1))
        run.write_csv(run_path, separator=" ", include_header=False)
        qrels.write_csv(qrels_path, separator=" ", include_header=False)
    return run_path, qrels_path


def ensure_embeddings(directory, pair_count, dimension=384):
    """Write `pair_count` query embeddings, and a noisy copy of each as its document."""
    queries_path = directory / f"q{pair_count}.npy"
    documents_path = directory / f"d{pair_count}.npy"
    if not documents_path.exists():
        rng = np.random.default_rng(0)
        queries, noise = rng.standard_normal((2, pair_count, dimension), np.float32)
        np.save(queries_path, queries)
        np.save(documents_path, queries + 3 * noise)
    return queries_path, documents_path


def ensure_small_csvs(directory, file_count=1000):
    """Write `file_count` CSV files of 1 KB, and return their directory."""
    output_directory = directory / "many"
    output_directory.mkdir(exist_ok=True)
    for seed in range(file_count):
        path = output_directory / f"{seed}.csv"
        if not path.exists():
            make_frame(*generate_predictions(8, 12, seed=seed)).write_csv(path)
    return output_directory


def ensure_all_formats(directory, row_count):
    """Write 12-class predictions in every input format; return ce's arguments by file name."""
    output_directory = directory / f"formats-{row_count}"
    output_directory.mkdir(exist_ok=True)
    arguments_by_file = {}
    for file_name, write_file in make_format_writers(row_count).items():
        path = output_directory / file_name
        if not path.exists():
            write_file(path)
        if file_name == "joined-by-id.csv":
            arguments_by_file[file_name] = f"{path} --labels {path}.y"
        elif file_name.startswith(("pasted.", "array.")):  # These files have no labels.
            arguments_by_file[file_name] = f"{path} -t 0"
        else:
            arguments_by_file[file_name] = str(path)
    return arguments_by_file


def make_format_writers(row_count):
    """Return a function for each file name that writes `row_count` predictions to a path."""
    class_names = [f"class {letter}" for letter in "abcdefghijkl"]
    logits, labels = generate_predictions(row_count, len(class_names))
    ids = pl.Series("id", np.char.add("row", np.arange(row_count).astype(str)))
    wide_frame = make_frame(logits, labels, class_names)
    named_frame = wide_frame.with_columns(id=ids, label=np.array(class_names)[labels])
    list_frame = pl.DataFrame({"id": ids, "logits": logits, "label": labels})
    joined_logits = pl.col("logits").arr.to_list().cast(pl.List(pl.String)).list.join(", ")

    # These row counts make the binary files and the float64 text about as large as the CSV files.
    binary_logits, binary_labels = generate_predictions(row_count * 5 // 2, len(class_names))
    binary_frame = pl.DataFrame({"logits": binary_logits, "label": binary_labels})
    text_logits, text_labels = logits[::2], labels[::2]

    def write_compressed(path):
        with pa.output_stream(path) as file:
            file.write(wide_frame.write_csv().encode())

    def write_space_separated(path):
        frame = wide_frame.rename(lambda name: name.removeprefix("class "))
        frame.write_csv(path, separator=" ")

    def write_with_shuffled_labels(path):
        named_frame.drop("label").write_csv(path)
        label_frame = named_frame.select("id", "label")
        label_frame.sample(fraction=1, shuffle=True, seed=0).write_csv(f"{path}.y")

    def write_json_object(path):
        path.write_text(json.dumps({"logits": text_logits.tolist(), "y": text_labels.tolist()}))

    return {
        "clean.csv": wide_frame.write_csv,
        "windows.csv": partial(wide_frame.write_csv, line_terminator="\r\n"),
        "ids-and-names.csv": named_frame.write_csv,
        "quoted-as-by-r.csv": partial(named_frame.write_csv, quote_style="non_numeric"),
        "decimal-commas.csv": partial(wide_frame.write_csv, separator=";", decimal_comma=True),
        "spaces.txt": write_space_separated,
        "clean.csv.gz": write_compressed,
        "clean.csv.zst": write_compressed,
        "joined-by-id.csv": write_with_shuffled_labels,
        "list-in-cell.csv": list_frame.with_columns(pl.format("[{}]", joined_logits)).write_csv,
        "records.jsonl": list_frame.write_ndjson,
        "records.json": list_frame.write_json,
        "one-object.json": write_json_object,
        "pasted.txt": lambda path: path.write_text(f"tensor({text_logits.tolist()})"),
        "array.npy": partial(np.save, arr=binary_logits),
        "arrays.npz": partial(np.savez, logits=binary_logits, labels=binary_labels),
        "array.safetensors": lambda path: path.write_bytes(encode_safetensors(binary_logits)),
        "lists.parquet": binary_frame.write_parquet,
        "lists.feather": binary_frame.write_ipc,
    }


def encode_safetensors(logits):
    """Return the bytes of a safetensors file that holds the float32 array `logits`."""
    metadata = {"dtype": "F32", "shape": logits.shape, "data_offsets": [0, logits.nbytes]}
    header = json.dumps({"logits": metadata}).ljust(128).encode()  # The padding aligns the data.
    return len(header).to_bytes(8, "little") + header + logits.tobytes()
