"""Which of two classes a single column of scores refers to."""

import re

from ce_cli.column_names import fold_name, infer_score_type, strip_punctuation, to_snake_case
from ce_cli.errors import AmbiguousInputError, Suggestion, format_names
from ce_cli.schema.labels import LabelSample
from ce_cli.schema.sample import TableSample

_NEGATION = r"(?:not|non|no|un)"
# A name that refers to class 0 of labels that are numbers or booleans.
_NEGATIVE_NAME = re.compile(rf"(?:^|_)(?:{_NEGATION}|neg|negative|false|[a-z]*0)(?:_|$)")
_UNNAMED_PAIRS = (("0", "1"), ("false", "true"))


def infer_binary_classes(
    sample: TableSample, column: int, labels: LabelSample | None
) -> list[str] | None:
    """Return the names of the negative and the positive class, or None if they are 0 and 1.

    Raises:
        AmbiguousInputError: `column` could be the score of either class.
    """
    if not (labels and labels.is_binary):
        return None
    spellings = {fold_name(text): text.strip() for text in labels.distinct}
    pair = [spellings.get(key, key) for key in labels.binary_pair or sorted(spellings)]
    name = to_snake_case(sample.get_name(column))
    if not infer_score_type(name):
        name = ""
    if labels.is_numeric:
        is_reversed = bool(_NEGATIVE_NAME.search(name)) or name.endswith(fold_name(pair[0]))
        is_reversed &= not name.endswith(fold_name(pair[1])) or pair[1] in pair[0]
    elif (positive := _find_named_class(name, pair)) is not None:
        return sorted(pair, key=lambda label: label == positive)
    else:
        is_reversed = bool(_NEGATIVE_NAME.search(name))
    if labels.binary_pair and not is_reversed:
        return None if labels.binary_pair in _UNNAMED_PAIRS else pair
    orders = [pair[::-1], pair] if is_reversed else [pair, pair[::-1]]
    suggestions = [suggest_class_order(order, labels) for order in orders]
    named_count = 1 if labels.binary_pair or labels.is_numeric else 0
    raise AmbiguousInputError(
        f"{sample.locate_column(column)} could be the score of either of {format_names(pair)}; "
        "--names gives the positive class last",
        suggestions[:named_count],
        suggestions[named_count:],
    )


def suggest_class_order(label_texts: list[str], labels: LabelSample | None) -> Suggestion:
    """Return the options that assign the scores to the classes `label_texts`, in that order."""
    if labels and labels.words:
        return {"names": tuple(label_texts)}
    return {"names": tuple(label_texts), "labels_as": "names"}


def _find_named_class(name: str, pair: list[str]) -> str | None:
    """Return the class of `pair` that a snake-case `name` such as prob_not_spam refers to."""
    mentioned = [
        label
        for label in pair
        if len(strip_punctuation(label)) > 1 and f"_{to_snake_case(label)}_" in f"_{name}_"
    ]
    # Of toxic and not_toxic, the name prob_not_toxic mentions both, and refers to the longer.
    mentioned.sort(key=len, reverse=True)
    if not mentioned or not all(to_snake_case(m) in to_snake_case(mentioned[0]) for m in mentioned):
        return None
    rest = f"_{name}_".replace(f"_{to_snake_case(mentioned[0])}_", "_")
    is_negated = bool(re.search(rf"_{_NEGATION}_", rest))
    return pair[pair.index(mentioned[0]) ^ is_negated]
