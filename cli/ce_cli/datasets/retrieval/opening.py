"""Opening a file of retrieval scores as the kind of dataset that its schema calls for."""

from dataclasses import replace
from functools import partial

from ce_cli.datasets.in_memory import PassthroughOptions
from ce_cli.datasets.parsing import TableHandle
from ce_cli.datasets.retrieval.base import GradientRows, RetrievalDataset
from ce_cli.datasets.retrieval.score_rows import open_score_rows
from ce_cli.errors import CliError
from ce_cli.readers.source import Source
from ce_cli.schema.options import InputOptions
from ce_cli.schema.retrieval.queries import DIAGONAL, infer_retrieval_schema
from ce_cli.schema.retrieval.runs import RunSchema
from ce_cli.schema.sample import TableSample
from ce_cli.schema.suggestions import resolve_ambiguity
from ce_core.retrieval.config import ContrastiveConfig
lazy from ce_cli.datasets.retrieval.matrix import open_matrix
lazy from ce_cli.datasets.retrieval.nested_scores import build_nested_table
lazy from ce_cli.datasets.retrieval.runs import open_run


def open_retrieval_scores(
    source: Source,
    options: InputOptions,
    judgment_source: Source | None,
    config: ContrastiveConfig,
    passthrough: PassthroughOptions,
) -> RetrievalDataset[GradientRows]:
    """Open `source` as score rows, a similarity matrix or a run.

    Args:
        source: The file of scores.
        options: The options that constrain its schema.
        judgment_source: The relevance judgments of a run, unless it has a relevance column.
        config: The options of the loss of a similarity matrix.
        passthrough: Which text columns the output needs.
    """
    is_matrix = options.positive == DIAGONAL
    read_options = options.get_read_options(ragged=not is_matrix)
    if not (is_matrix or options.query_column):
        is_run = judgment_source is not None
        read_options = replace(
            read_options,
            build_document_table=lambda *arguments: build_nested_table("score", is_run, *arguments),
        )
    table_handle = TableHandle(source, read_options)
    options = replace(options, columns=source.member or options.columns)
    sample = TableSample(table_handle.table)
    infer_schema = partial(infer_retrieval_schema, sample, is_inline=source.inline_text is not None)
    schema = resolve_ambiguity(infer_schema, options)
    source.limit_replay()
    if source.is_line_buffered and (is_matrix or isinstance(schema, RunSchema)):
        raise CliError("--line-buffered requires a row for each query, not a run or a matrix")
    if isinstance(schema, RunSchema):
        return open_run(table_handle, schema, options, judgment_source, passthrough)
    if is_matrix:
        return open_matrix(table_handle, schema, config, passthrough)
    return open_score_rows(table_handle, schema, options, passthrough)
