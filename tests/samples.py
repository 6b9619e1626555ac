"""A small set of predictions, and helpers that write test inputs in several formats."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np

import oracle

SAMPLE_CLASS_NAMES = ["fox", "owl", "elk"]
SAMPLE_LOGITS = np.array(
    [[1.5, -0.25, 0.75], [-2.5, 3.25, 0.5], [0.125, 0.5, -1.75], [4.5, 1.25, 2.5]]
)
SAMPLE_LABELS = [0, 1, 2, 0]
SAMPLE_LOSS = oracle.compute_mean_loss(SAMPLE_LOGITS, SAMPLE_LABELS)

SAFETENSORS_DTYPES = frozendict({"float32": "BF16", "float16": "F16", "int64": "I64"})
TORCH_STORAGE_TYPES = frozendict(
    {"float64": "Double", "float32": "Float", "int64": "Long", "bool": "Bool"}
)


def format_sample_rows(template, header=None, end="\n"):
    """Format each sample row with `template`, below an optional `header`.

    The placeholders are {a}, {b} and {c} for the logits, {y} for the label, {name} for its class
    name, and {i} for the row index. {y1} and {i1} are 1-based.
    """
    lines = [header] if header else []
    for index, (logits, label) in enumerate(zip(SAMPLE_LOGITS.tolist(), SAMPLE_LABELS)):
        fields = dict(zip("abc", logits), name=SAMPLE_CLASS_NAMES[label])
        lines.append(template.format(**fields, y=label, y1=label + 1, i=index, i1=index + 1))
    return "".join(line + end for line in lines)


SAMPLE_CSV = format_sample_rows("{a},{b},{c},{y}", "fox,owl,elk,label")


def write_file(path, content):
    """Write `content`, which is text or bytes, to `path`, and return `path`."""
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def make_predictions(row_count, class_count=5, seed=0):
    """Return random logits and labels of a model that is better than chance."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(row_count, class_count)) * 3
    labels = rng.integers(class_count, size=row_count)
    logits[np.arange(row_count), labels] += 4
    return logits, labels


def format_csv(logits, labels):
    """Format `logits` and `labels` as CSV with the columns id, c0, c1, ... and label."""
    header = ",".join(["id", *(f"c{index}" for index in range(logits.shape[1])), "label"])
    lines = [
        f"r{index},{','.join(map(repr, row))},{labels[index]}"
        for index, row in enumerate(logits.tolist())
    ]
    return "\n".join([header, *lines, ""])


def encode_safetensors(**arrays):
    """Encode `arrays` as a safetensors file. float32 is truncated to bfloat16."""
    header, data = {}, b""
    for name, array in arrays.items():
        dtype = SAFETENSORS_DTYPES[array.dtype.name]
        array_bytes = (array.view("<u2")[..., 1::2] if dtype == "BF16" else array).tobytes()
        offsets = [len(data), len(data) + len(array_bytes)]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
        data += array_bytes
    header_bytes = json.dumps(header).encode()
    return len(header_bytes).to_bytes(8, "little") + header_bytes + data


def write_torch_file(path, value):
    """Write `value` to `path` as torch.save does, with each NumPy array as a tensor."""
    storages = []
    opcodes = pickle.PROTO + b"\x02" + _encode_pickle(value, storages) + pickle.STOP
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("dump/data.pkl", opcodes)
        archive.writestr("dump/byteorder", "little")
        for key, storage in enumerate(storages):
            archive.writestr(f"dump/data/{key}", storage)
    return path


def _encode_pickle(value, storages):
    """Encode `value` as protocol 2 opcodes, appending the data of its arrays to `storages`.

    The pickle module writes only globals that it can import, and torch is not installed.
    """

    def encode_items(items):
        return pickle.MARK + b"".join(_encode_pickle(item, storages) for item in items)

    match value:
        case bytes():  # already opcodes
            return value
        case np.ndarray():
            return _encode_tensor(value, storages)
        case dict():
            keys_and_values = [item for entry in value.items() for item in entry]
            return pickle.EMPTY_DICT + encode_items(keys_and_values) + pickle.SETITEMS
        case list():
            return pickle.EMPTY_LIST + encode_items(value) + pickle.APPENDS
        case tuple():
            return encode_items(value) + pickle.TUPLE
        case _:
            return pickle.dumps(value, 2)[2:-1]  # without PROTO and STOP


def _encode_tensor(array, storages):
    storage_key = str(len(storages))
    storages.append(array.tobytes("A"))
    storage_type = _encode_global("torch", f"{TORCH_STORAGE_TYPES[array.dtype.name]}Storage")
    persistent_id = ("storage", storage_type, storage_key, "cpu", array.size)
    storage = _encode_pickle(persistent_id, storages) + pickle.BINPERSID
    strides = tuple(stride // array.itemsize for stride in array.copy("A").strides)
    hooks = _encode_global("collections", "OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE
    arguments = _encode_pickle((storage, 0, array.shape, strides, False, hooks), storages)
    return _encode_global("torch._utils", "_rebuild_tensor_v2") + arguments + pickle.REDUCE


def _encode_global(module, name):
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()
