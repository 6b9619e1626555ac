"""NumPy scripts for .npy files. Usage: python array_peers.py DTYPE whole|blocks TASK ARGUMENT...

Each task computes in place in DTYPE, on whole arrays or on batches of memory-mapped files, and
prints the number that ce must agree with.
"""

import sys

import numpy as np
from peers import (
    compute_gradient,
    compute_pooled_mean,
    compute_row_losses,
    compute_row_metrics,
    summarize_metrics,
)
lazy from scipy.optimize import minimize_scalar

BATCH_ELEMENTS = 1 << 17  # A batch of this size stays in the CPU cache.
QUERY_BATCH_SIZE = 1000

# The option values of the ce commands in jobs.py
LABEL_SMOOTHING = 0.1
TEMPERATURES = (0.5, 1, 2)
FOCAL_GAMMA = 2
POS_WEIGHT = 3
IN_BATCH_GAMMA = 20


class NpyRunner:
    """Applies a function to aligned rows of .npy files, with their floats converted to `dtype`."""

    def __init__(self, dtype, is_batched):
        self.dtype = dtype
        self.is_batched = is_batched

    def map_batches(self, function, *paths):
        """Yield `function` of each batch, which it may overwrite: one array for each of `paths`."""
        mmap_mode = "r" if self.is_batched else None
        arrays = [np.asarray(np.load(path, mmap_mode=mmap_mode)) for path in paths]
        row_count, class_count = arrays[0].shape
        batch_size = max(1, BATCH_ELEMENTS // class_count) if self.is_batched else row_count
        for start in range(0, row_count, batch_size):
            rows = slice(start, start + batch_size)
            yield function(*(self._convert_floats(array[rows]) for array in arrays))

    def compute_mean(self, function, *paths):
        """Return the mean of `function`, which returns one (rows,) array."""
        return compute_pooled_mean(self.map_batches(function, *paths))

    def collect_columns(self, function, *paths):
        """Concatenate each of the (rows,) arrays that `function` returns, over all batches."""
        return [np.concatenate(batches) for batches in zip(*self.map_batches(function, *paths))]

    def save_array(self, function, output_path, *paths):
        """Write the results of `function` as one array with the shape of the first file."""
        shape = np.load(paths[0], mmap_mode="r").shape
        header = {"descr": np.dtype(self.dtype).str, "fortran_order": False, "shape": shape}
        with open(output_path, "wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(self.map_batches(function, *paths))

    def _convert_floats(self, array):
        # A memory-mapped batch is read-only, so it is copied even if its dtype matches.
        return array.astype(self.dtype, copy=self.is_batched) if array.dtype.kind == "f" else array


def compute_loss(runner, logits_path, labels_path):
    def compute_batch(logits, labels):
        if (labels < 0).any():
            return compute_row_losses(logits[labels >= 0], labels[labels >= 0])
        return compute_row_losses(logits, labels)

    return runner.compute_mean(compute_batch, logits_path, labels_path)


def compute_smoothed_loss(runner, logits_path, labels_path):
    def compute_batch(logits, labels):
        label_margins = logits[np.arange(len(logits)), labels] - logits.mean(axis=1)
        return compute_row_losses(logits, labels) + LABEL_SMOOTHING * label_margins

    return runner.compute_mean(compute_batch, logits_path, labels_path)


def compute_temperature_sweep(runner, logits_path, labels_path):
    """Compute the loss at each of TEMPERATURES, and return the last."""

    def compute_batch(logits, labels):
        logits -= logits.max(axis=1, keepdims=True)
        label_logits = logits[np.arange(len(logits)), labels]
        buffer = np.empty_like(logits)
        losses = []
        for temperature in TEMPERATURES:
            np.divide(logits, temperature, out=buffer)
            exp_sums = np.exp(buffer, out=buffer).sum(axis=1)
            losses.append(np.log(exp_sums) - label_logits / temperature)
        return losses

    columns = runner.collect_columns(compute_batch, logits_path, labels_path)
    mean_losses = [losses.mean(dtype=float) for losses in columns]
    return mean_losses[-1]


def compute_multi_label_loss(runner, logits_path, labels_path):
    def compute_batch(logits, labels):
        positive_sums = np.einsum("nk,nk->n", logits, labels)
        softplus = np.log1p(np.exp(logits, out=logits), out=logits)
        return (softplus.sum(axis=1) - positive_sums) / logits.shape[1]

    return runner.compute_mean(compute_batch, logits_path, labels_path)


def compute_pos_weight_loss(runner, logits_path, labels_path):
    def compute_batch(logits, labels):
        softplus = np.log1p(np.exp(logits))
        positive_terms = POS_WEIGHT * (softplus - logits) - softplus
        return (softplus + labels * positive_terms).mean(axis=1)

    return runner.compute_mean(compute_batch, logits_path, labels_path)


def compute_focal_loss(runner, logits_path, labels_path):
    def compute_batch(logits, labels):
        losses = compute_row_losses(logits, labels)
        return np.expm1(-losses) ** FOCAL_GAMMA * losses

    return runner.compute_mean(compute_batch, logits_path, labels_path)


def write_gradient(runner, logits_path, labels_path, output_path):
    runner.save_array(compute_gradient, output_path, logits_path, labels_path)


def write_softmax(runner, logits_path, output_path):
    def compute_batch(logits):
        logits -= logits.max(axis=1, keepdims=True)
        exps = np.exp(logits, out=logits)
        return np.divide(exps, exps.sum(axis=1, keepdims=True), out=exps)

    runner.save_array(compute_batch, output_path, logits_path)


def evaluate_logits(runner, logits_path, labels_path):
    return summarize_metrics(*runner.collect_columns(compute_row_metrics, logits_path, labels_path))


def check_gradient(runner, logits_path, labels_path, gradient_path):
    """Return the exit status of `ce check`: 0 if the gradient is correct, and otherwise 1."""

    def check_batch(logits, labels, gradient):
        return np.allclose(gradient, compute_gradient(logits, labels), rtol=1e-5, atol=1e-6)

    return int(not all(runner.map_batches(check_batch, logits_path, labels_path, gradient_path)))


def compare_models(runner, path_a, path_b, *label_paths):
    """Return the mean KL(A ‖ B). With labels, also print the other metrics of `ce compare`."""

    def compute_batch(logits_a, logits_b, labels=0):
        rows = np.arange(len(logits_a))
        predictions_a, predictions_b = logits_a.argmax(axis=1), logits_b.argmax(axis=1)
        logits_a -= logits_a[rows, predictions_a][:, None]
        logits_b -= logits_b[rows, predictions_b][:, None]
        logit_differences = logits_a - logits_b
        exps_a = np.exp(logits_a, out=logits_a)
        sums_a = exps_a.sum(axis=1)
        sums_b = np.exp(logits_b, out=logits_b).sum(axis=1)
        log_sum_ratios = np.log(sums_b / sums_a)
        kl = np.einsum("nk,nk->n", exps_a, logit_differences) / sums_a + log_sum_ratios
        loss_differences = logit_differences[rows, labels] + log_sum_ratios
        return kl, predictions_a == predictions_b, loss_differences

    kl, agreements, loss_differences = runner.collect_columns(
        compute_batch, path_a, path_b, *label_paths
    )
    if label_paths:
        print(np.quantile(kl, [0.5, 0.99]), agreements.mean(), loss_differences.std(ddof=1))
    return kl.mean(dtype=float)


def fit_temperature(runner, logits_path, labels_path):
    """Evaluate at the temperature that SciPy fits to about 8 digits, and then at T = 1."""

    def divide_logits(function, temperature):
        return lambda logits, labels: function(logits / temperature, labels)

    def compute_objective(log_temperature):
        compute_batch = divide_logits(compute_row_losses, float(np.exp(log_temperature)))
        return runner.compute_mean(compute_batch, logits_path, labels_path)

    temperature = float(np.exp(minimize_scalar(compute_objective, bracket=(0, 0.5)).x))
    compute_batch = divide_logits(compute_row_metrics, temperature)
    summarize_metrics(*runner.collect_columns(compute_batch, logits_path, labels_path))
    return evaluate_logits(runner, logits_path, labels_path)


def load_unit_vectors(path, dtype):
    vectors = np.load(path).astype(dtype)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def compute_in_batch_loss(runner, queries_path, documents_path, direction_count="1"):
    """Return the in-batch loss. Two directions give the symmetric loss, from the same product."""
    is_symmetric = direction_count == "2"
    queries = load_unit_vectors(queries_path, runner.dtype)
    documents = load_unit_vectors(documents_path, runner.dtype)
    batch_size = QUERY_BATCH_SIZE if runner.is_batched else len(queries)
    query_sums, document_sums = np.empty(len(queries)), np.zeros(len(documents))
    for start in range(0, len(queries), batch_size):
        batch = slice(start, start + batch_size)
        # Cosines are bounded, so exp cannot overflow without the shift by the maximum.
        logits = (IN_BATCH_GAMMA * queries[batch]) @ documents.T
        exps = np.exp(logits, out=logits)
        query_sums[batch] = exps.sum(axis=1)
        if is_symmetric:
            document_sums += exps.sum(axis=0)
    exp_sums = [query_sums, document_sums] if is_symmetric else [query_sums]
    mean_positive_cosine = np.einsum("nk,nk->n", queries, documents).mean(dtype=float)
    return np.log(exp_sums).mean() - IN_BATCH_GAMMA * mean_positive_cosine


TASKS = frozendict(
    loss=compute_loss,
    smoothed=compute_smoothed_loss,
    sweep=compute_temperature_sweep,
    multi_label=compute_multi_label_loss,
    pos_weight=compute_pos_weight_loss,
    focal=compute_focal_loss,
    grad=write_gradient,
    softmax=write_softmax,
    evaluate=evaluate_logits,
    check=check_gradient,
    compare=compare_models,
    fit_temperature=fit_temperature,
    in_batch=compute_in_batch_loss,
)


def main():
    dtype, mode, task_name, *arguments = sys.argv[1:]
    # As in ce: freeing a large array raises glibc's mmap threshold, so temporaries are reused.
    np.empty(24 << 20, np.uint8)
    print(TASKS[task_name](NpyRunner(dtype, is_batched=mode == "blocks"), *arguments))


if __name__ == "__main__":
    main()
