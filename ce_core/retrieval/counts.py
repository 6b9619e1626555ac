"""Totals that describe a retrieval input as a whole, rather than its score rows."""

from typing import Annotated, NamedTuple

from ce_core.state import Count, Nested, Sum


class RunCounts(NamedTuple):
    """Totals over the queries of a run, including those that have no score row."""

    query_count: Annotated[int, Count("queries")]
    no_positive_count: Annotated[int, Count("without_positive")]
    no_negative_count: Annotated[int, Count("without_negative")]  # of those with a positive
    judged_count: Annotated[int, Count("judged")]
    reciprocal_rank_sum: Annotated[float, Sum("query_reciprocal_rank")]  # of the best positives


class InputCounts(NamedTuple):
    """The totals of any input. A field is None for the kinds of input that it does not apply to."""

    run: Annotated[RunCounts | None, Nested(RunCounts)] = None
    # Candidates that equal the positive of another query of their batch.
    duplicate_count: Annotated[int | None, Count()] = None
