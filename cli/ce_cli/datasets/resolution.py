"""Opening a dataset so that it is validated, and each ambiguity has verified suggestions."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from ce_cli.datasets.dataset import Dataset, DatasetBatch, ScanOptions
from ce_cli.datasets.parsing import TableHandle
from ce_cli.errors import AmbiguousInputError, CliError
from ce_cli.schema.options import InputOptions, InputRequirements
from ce_cli.schema.sample import TableSample
lazy from ce_cli.datasets.sampling import sample_whole_table
lazy from ce_cli.datasets.validation import SchemaValidator, run_trial, validate_batches
lazy from ce_cli.schema.suggestions import Trial, verify_suggestions

type DatasetBuilder = Callable[[InputOptions], Dataset]


def resolve_dataset(
    handle: TableHandle,
    options: InputOptions,
    requirements: InputRequirements,
    build: DatasetBuilder,
) -> Dataset:
    """Return `build(options)`, whose first complete pass validates its schema.

    Raises:
        AmbiguousInputError: Here or during that pass, with suggestions that succeed on the input.
    """
    source = handle.source
    if source.member:
        options = replace(options, columns=source.member)

    def is_order_fixed(dataset: Dataset) -> bool:
        return bool(options.columns) and len(dataset.schema.score_columns) > 1

    def try_options(trial_options: InputOptions) -> Trial:
        dataset = build(trial_options)
        return run_trial(dataset, trial_options, requirements, is_order_fixed(dataset))

    def verify_error(error: AmbiguousInputError) -> AmbiguousInputError:
        verified = verify_suggestions(error, options, try_options) if source.can_replay else error
        if verified.suggestions or not (error.suggestions or error.speculative_suggestions):
            return verified
        return AmbiguousInputError(f"{error}. See ce schema for the columns")

    try:
        dataset = _build_from_best_sample(handle, options, build)
    except AmbiguousInputError as error:
        raise verify_error(error) from None
    is_validated = not requirements.needs_labels or source.inline_text is not None

    def scan_batches(scan_options: ScanOptions) -> Iterator[DatasetBatch]:
        nonlocal is_validated
        source.limit_replay()
        batches = dataset.scan(scan_options)
        if not is_validated:
            validator = SchemaValidator(dataset, options, requirements, is_order_fixed(dataset))
            batches = validate_batches(validator, batches, not source.is_line_buffered)
        try:
            yield from batches
        except AmbiguousInputError as error:
            raise verify_error(error) from None
        is_validated = True

    return replace(dataset, scan=scan_batches)


def _build_from_best_sample(
    handle: TableHandle, options: InputOptions, build: DatasetBuilder
) -> Dataset:
    """Build from the first rows or, if a sorted input could mislead them, from all its parts."""
    try:
        return build(options)
    except AmbiguousInputError:
        head = TableSample(handle.table)
        if head.is_complete or options.class_axis != -1 or handle.source.is_line_buffered:
            raise
        with suppress(CliError):  # a malformed cell, which need not be in a column that is used
            handle.sampled_rows = sample_whole_table(head, handle.acquire_table(handle.table))
        if handle.sampled_rows is None:
            raise
    return build(options)
