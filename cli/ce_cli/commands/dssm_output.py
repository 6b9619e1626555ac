"""The outputs of ce dssm: a single query's steps, gradients and per-query rows."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from ce_cli.commands.context import CommandContext
from ce_cli.datasets.dataset import Dataset
from ce_cli.datasets.retrieval.base import GradientRows, RetrievalDataset
from ce_cli.errors import CliError
from ce_cli.readers.source import Source
from ce_cli.reports.per_row import PerRowOutput
from ce_cli.writers.base import NumberFormatter, OutputSchema
from ce_core.arrays import Array
from ce_core.losses.reductions import Reduction
from ce_core.retrieval.reductions import compute_reduction_scale
lazy from ce_cli.reports.per_query import QueryRowBuilder
lazy from ce_cli.reports.steps.retrieval import (
    QuerySteps,
    build_gamma_sweep_table,
    build_query_steps,
    build_query_table,
)

type DatasetOpener[Gradients = object] = Callable[[Source], RetrievalDataset[Gradients]]

# Per-row output finishes one input before it opens the next, so only the latest is cached.
_cache_latest_input = lru_cache(maxsize=1)


def write_single_query(
    context: CommandContext,
    open_dataset: DatasetOpener,
    gammas: Sequence[float],
    grad: bool,
    steps: bool,
) -> bool:
    """Write one query document by document, if it is inline or `steps` is set.

    Returns:
        Whether the input was such a query. If it was not, nothing has been written.
    """
    source = context.sources[0]
    if not (steps or source.inline_text):
        return False
    dataset = open_dataset(source)
    if not dataset.has_independent_rows:
        return False
    single_row = context.read_steps_row(lambda _: dataset.rows, steps)
    if single_row is None:
        return False

    _, batch = single_row
    names, formatter = context.options.names, NumberFormatter(context.output.digits)
    with batch.locate_errors():
        scores = batch.scores[0]
        queries = [QuerySteps.from_scores(scores, gamma, names, formatter) for gamma in gammas]
        if len(queries) > 1:
            context.plot_sweep("gamma", gammas, [query.loss for query in queries])
            sections = build_gamma_sweep_table(queries)
        elif steps:
            sections = build_query_steps(queries[0], grad)
        else:
            sections = build_query_table(queries[0], grad)
        context.output.write_sections(sections)
    return True


def write_gradient_arrays(
    context: CommandContext,
    open_dataset: DatasetOpener[dict[str, Array]],
    gamma: float,
    reduction: Reduction,
) -> None:
    """Write the gradients with respect to embeddings as a .npz file, with an array per role."""
    dataset = open_dataset(context.sources[0])
    loss_count, column_count = dataset.measure_gradient_shape()
    scale = compute_reduction_scale(loss_count, reduction)
    gradients = dataset.compute_gradients(gamma, scale, column_count)
    with context.output.open_stream(seekable=True) as stream:
        np.savez(stream, allow_pickle=False, **gradients)


def write_gradient_rows(
    context: CommandContext,
    open_dataset: DatasetOpener[GradientRows],
    gamma: float,
    reduction: Reduction,
) -> None:
    """Write the gradients with respect to scores. `reduction` applies over all inputs together."""

    @_cache_latest_input
    def open_input(source: Source) -> RetrievalDataset[GradientRows]:
        dataset = open_dataset(source.enable_replay())
        if len(context.sources) > 1 and not dataset.has_independent_rows:
            raise CliError("--grad takes one matrix or run at a time")
        return dataset

    shapes = [open_input(source).measure_gradient_shape() for source in context.sources]
    loss_count = sum(shape.loss_count for shape in shapes)
    column_count = max(shape.column_count for shape in shapes)
    scale = compute_reduction_scale(loss_count, reduction)

    @_cache_latest_input
    def get_gradients(source: Source) -> GradientRows:
        return open_input(source).compute_gradients(gamma, scale, column_count)

    def make_header(rows: Dataset) -> OutputSchema:
        gradients = get_gradients(rows.source)
        return OutputSchema((), gradients.column_names, gradients.vector_name)

    per_row = PerRowOutput(
        make_header=make_header,
        make_transform=lambda rows: get_gradients(rows.source).compute_batch,
        format_footer=lambda rows, _: open_input(rows.source).describe_input(loss_count),
    )
    context.write_rows(lambda source: get_gradients(source).rows, per_row)


def write_query_rows(
    context: CommandContext, open_dataset: DatasetOpener, gammas: Sequence[float]
) -> None:
    """Write the loss at each of `gammas`, the rank and the hardest negative of every query."""

    @_cache_latest_input
    def get_builder(source: Source) -> QueryRowBuilder:
        return QueryRowBuilder(open_dataset(source), gammas, context.output.format_name)

    def format_footer(rows: Dataset, row_count: int) -> str:
        return get_builder(rows.source).dataset.describe_input(row_count)

    per_row = PerRowOutput(
        make_header=lambda rows: get_builder(rows.source).build_schema(),
        make_transform=lambda rows: get_builder(rows.source).build_batch,
        format_footer=format_footer,
        cost=1,  # the output is a few columns wide, however many scores a row has
    )
    context.write_rows(lambda source: get_builder(source).dataset.rows, per_row)
