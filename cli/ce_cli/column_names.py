"""Naming conventions for columns, fields and arrays, and the normalization of names.

Patterns are matched against `to_snake_case(name)`, so `y_true` also matches `Y True` and `yTrue`.
"""

import re
import unicodedata
from enum import Enum, auto
from functools import lru_cache

from ce_cli.escaping import unescape_formula

# Schema inference tests each name many times. The bound limits memory on very wide tables.
_CACHE_SIZE = 4096


class ColumnRole(Enum):
    """The role that a name suggests for a non-score column."""

    INDEX = auto()  # the unnamed row index of a data frame
    LABEL = auto()
    LABEL_CODE = auto()  # such as class_id; used as the label if there is no LABEL column
    ID = auto()
    MASK = auto()
    PREDICTION = auto()  # the predicted class
    METADATA = auto()  # a number saved with the scores, such as an epoch or a loss


class ScoreType(Enum):
    """The type of scores that a name suggests."""

    LOGITS = auto()
    PROBABILITIES = auto()
    UNSPECIFIED = auto()  # scores of either type


_CLASS = r"(?:labels?|targets?|class(?:es)?|y)"
_TRUE = r"(?:true|truth|actuals?|gold|ground_?truths?|gt|obs|observed|references?|expected)"
_PREDICTED = r"(?:preds?|predict(?:ed|ions?)?|y_?(?:preds?|hat)|argmax|guess|decision|scored)"
_LABEL = (
    rf"{_CLASS}|{_TRUE}(?:_?{_CLASS}|_category|_value)?|{_CLASS}_?{_TRUE}|class_labels?"
    rf"|(?:correct|real|test|val|valid|eval|all)_{_CLASS}|y_?(?:test|val|valid|train)"
)
_LABEL_CODE_SUFFIXES = ("id", "ids", "idx", "index", "num", "code", "name", "text", "str")
# Both tables are in order of precedence.
_ROLE_PATTERNS = frozendict(
    {
        ColumnRole.INDEX: r"|#|unnamed_\d+(?:_\d+)?|index|rownames|(?:index_)?level_\d+",
        ColumnRole.LABEL: _LABEL,
        ColumnRole.MASK: r"(?:attention|loss|completion)_mask",
        ColumnRole.PREDICTION: rf"(?:\w+_)?{_PREDICTED}(?:_\w+)?|top_?\d*(?:_{_CLASS})",
        ColumnRole.ID: r"(?:\w+_)?(?:id|uid|uuid|qid)",
        ColumnRole.METADATA: (
            r"(?:\w+_)?(?:epochs?|step|iter|iteration|batch|k?fold(?:_?\d+)?|split|seed|run|rank"
            r"|row|idx|index|ids|count|length|len|time|timestamp|date|lr|weights?|loss|nll|entropy"
            r"|margin|conf|confidence|acc|accuracy|correct|error|latency|ms|mask|labels?|class)"
            r"|n[or]?|(?:n|num|is)_\w+"
        ),
    }
)
_SCORE_TYPE_PATTERNS = frozendict(
    {
        ScoreType.LOGITS: (
            r"logits?|log_?(?:p|probs?|probas?|probabilit(?:y|ies)|softmax|odds)|lp"
        ),
        ScoreType.PROBABILITIES: (
            r"p|pr|probs?|probas?|probabilit(?:y|ies)|posteriors?|softmax|sigmoid"
        ),
        ScoreType.UNSPECIFIED: (
            r"scores?|preds?|predict(?:ed|ions?)?|y_?(?:preds?|hat)|outputs?|oof|class"
        ),
    }
)

# Model inputs and intermediate activations, with an optional index.
FEATURE_PATTERN = (
    r"(?:\w+_)?(?:feat(?:ure)?s?|emb(?:ed(?:ding)?)?s?|hidden(?:_states?)?|pca?|dim|pixels?|shap"
    r"|inputs?|history|b?box(?:es)?|attentions?|grads?|gradients?)(?:_?\d+)?"
)
# Top-k scores, whose classes differ between rows.
TOP_K_PATTERN = r"(?:\w+_)?(?:top|rank)_?\d+(?:_\w+)?"
# Statistics of a row's scores, such as the suffixes of logit_max and prob_true.
STATISTIC_PATTERN = (
    r"max|min|mean|sum|std|norm|margin|diff|gap|entropy|top_?\d*|best|value|scale|correct|class"
    rf"|{_LABEL}|{_PREDICTED}(?:_{_CLASS})?"
)
# (negative, positive) class names that determine the polarity of a binary problem.
BINARY_CLASS_PAIRS = (
    ("0", "1"),
    ("-1", "1"),
    ("false", "true"),
    ("no", "yes"),
    ("n", "y"),
    ("neg", "pos"),
    ("negative", "positive"),
)


@lru_cache(_CACHE_SIZE)
def to_snake_case(name: str) -> str:
    """Convert `name` to lower-case words joined by underscores: `.pred Class` to `pred_class`."""
    normalized = unicodedata.normalize("NFKC", name)
    separated = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", normalized)
    return re.sub(r"[\W_]+", "_", separated).strip("_").casefold() or name.strip()


@lru_cache(_CACHE_SIZE)
def matches_name(pattern: str, name: str) -> bool:
    """Return whether `pattern` matches the entire snake-case form of `name`."""
    return bool(re.fullmatch(pattern, to_snake_case(name)))


def get_leaf_name(name: str) -> str:
    """Return the last part of the dotted `name` of a nested field."""
    return name.rpartition(".")[2]


@lru_cache(_CACHE_SIZE)
def infer_column_role(name: str) -> ColumnRole | None:
    """Return the role that `name` suggests, or None. The column's values may contradict it."""
    # The last part of a nested name gives the role, but R also writes the class y as prob.y.
    is_nested = "." in name and not infer_score_type(name)
    leaf_role = infer_column_role(get_leaf_name(name)) if is_nested else None
    if leaf_role in (ColumnRole.LABEL, ColumnRole.MASK):
        return leaf_role
    stem, _, suffix = to_snake_case(name).rpartition("_")
    if suffix in _LABEL_CODE_SUFFIXES and matches_name(_LABEL, stem):
        return ColumnRole.LABEL_CODE
    for role, pattern in _ROLE_PATTERNS.items():
        if matches_name(pattern, name):
            return role
    return None


@lru_cache(_CACHE_SIZE)
def infer_score_type(name: str) -> ScoreType | None:
    """Return the most specific score type that a word of `name` suggests, or None."""
    snake_case_name = to_snake_case(name)
    for score_type, pattern in _SCORE_TYPE_PATTERNS.items():
        if re.search(rf"(?:^|_)(?:{pattern})\d*(?:_|$)", snake_case_name):
            return score_type
    return None


def normalize_text(text: str) -> str:
    """Return `text` in Unicode NFC, without a formula escape or surrounding whitespace."""
    return unicodedata.normalize("NFC", unescape_formula(text).strip())


@lru_cache(_CACHE_SIZE)
def fold_name(name: str) -> str:
    """Return a comparison key for `name` that ignores case and width, and equates 3 with 3.0."""
    folded = unicodedata.normalize("NFKC", normalize_text(name)).casefold()
    return re.sub(r"^(-?\d+)\.0*$", r"\1", folded)


def strip_punctuation(name: str) -> str:
    """Return `fold_name(name)` without punctuation, except for the sign of a negative number.

    Tools replace punctuation when they derive a column name from a class name.
    """
    folded = fold_name(name)
    return re.sub(r"(?!^-\d)[\W_]", "", folded) or folded
