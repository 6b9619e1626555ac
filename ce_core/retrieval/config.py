"""The options that define a contrastive loss on embeddings or on a similarity matrix."""

from typing import Literal, NamedTuple

from ce_core.arrays import Precision
from ce_core.errors import InputError
from ce_core.validation import validate_boolean, validate_integer

Similarity = Literal["cosine", "dot"]


class ContrastiveConfig(NamedTuple):
    """How the negatives of a query are selected and scored. See `embedding_loss`."""

    in_batch: bool = False
    batch_size: int | None = None  # None puts all queries in one batch
    symmetric: bool = False
    similarity: Similarity = "cosine"
    mask_duplicates: bool = False
    precision: Precision = "float64"


def validate_contrastive_config(config: ContrastiveConfig) -> None:
    """Raise InputError if a field of `config` is invalid or conflicts with another."""
    validate_boolean("in_batch", config.in_batch)
    validate_boolean("symmetric", config.symmetric)
    validate_boolean("mask_duplicates", config.mask_duplicates)
    if config.similarity not in ("cosine", "dot"):
        raise InputError(f"`similarity` must be cosine or dot, not {config.similarity!r}")
    if not config.in_batch:
        if config.symmetric or config.batch_size is not None:
            raise InputError("`symmetric` and `batch_size` require `in_batch`")
        if config.mask_duplicates:
            raise InputError("`mask_duplicates` requires `in_batch`")
    if config.batch_size is not None:
        validate_integer("batch_size", config.batch_size, minimum=1)
