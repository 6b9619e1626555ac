"""Column groups whose names differ only by a class: logit_0 and logit_1, P(cat) and P(dog)."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ce_cli.column_names import ScoreType, infer_score_type, matches_name, strip_punctuation
from ce_cli.schema.thresholds import MAX_CANDIDATES, MAX_PROFILED_COLUMNS
from ce_core.arrays import FloatArray, IndexArray

_LAST_NUMBER = re.compile(r"(.*?)((?:(?<![^\W_])-)?\d+(?:\.0)?)(\D*)", re.DOTALL)
_MAX_NAME_LENGTH = 200  # `_LAST_NUMBER` takes quadratic time
_NUMBER = re.compile(r"-?\d+(?:\.0)?")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]+")
_LABEL_MARKER = r"(?:\w+_)?(?:labels?|targets?|true|truth|actual|gold|is|one_?hot|soft)"


class Template(NamedTuple):
    """The text before and after the part of a name that identifies its class, the stem."""

    prefix: str = ""
    suffix: str = ""

    @property
    def score_type(self) -> ScoreType | None:
        """The score type that the shared text names."""
        return infer_score_type("_".join(self))

    @property
    def names_labels(self) -> bool:
        """Whether the shared text marks label columns, as in label_cat and is_dog."""
        return matches_name(_LABEL_MARKER, "_".join(self))

    def extract_stems(self, names: Sequence[str]) -> dict[int, str]:
        """Return the stem of each of `names` that matches, by its index."""
        prefix, suffix = self
        shared_length = len(prefix) + len(suffix)
        return {
            index: name[len(prefix) : len(name) - len(suffix)]
            for index, name in enumerate(names)
            if name.startswith(prefix) and name.endswith(suffix) and len(name) > shared_length
        }

    def find_numbered(self, names: Sequence[str]) -> tuple[IndexArray, FloatArray]:
        """Return the indices of the `names` with a numeric stem, and the numbers, ascending."""
        prefix, suffix = self
        # The columns of a vocabulary nearly always count up from 0, which is quick to confirm.
        start = names.index(f"{prefix}0{suffix}") if f"{prefix}0{suffix}" in names else 0
        expected = [f"{prefix}{number}{suffix}" for number in range(len(names) - start)]
        is_expected = [*map(str.__eq__, names[start:], expected), False]
        stop = start + is_expected.index(False)

        others = [*range(start), *range(stop, len(names))]
        stems = self.extract_stems([names[index] for index in others])
        numbered = {others[i]: float(stem) for i, stem in stems.items() if _NUMBER.fullmatch(stem)}
        indices = np.append(np.arange(start, stop), np.fromiter(numbered, np.intp))
        numbers = np.append(np.arange(stop - start, dtype=np.float64), list(numbered.values()))
        order = numbers.argsort(kind="stable")
        return indices[order], numbers[order]


def get_numbered_template(name: str) -> Template | None:
    """Return the template around the last number in `name`."""
    match = _LAST_NUMBER.fullmatch(name) if len(name) < _MAX_NAME_LENGTH else None
    return Template(match[1], match[3]) if match else None


def get_marked_template(name: str) -> Template | None:
    """Return the template whose stem follows or precedes a word such as `prob` in `name`."""
    words = list(_WORD.finditer(name))
    markers = [index for index, word in enumerate(words) if infer_score_type(word[0])]
    if markers and markers[-1] + 1 < len(words):
        closing_brackets = name[len(name.rstrip(")]")) :]
        return Template(name[: words[markers[-1] + 1].start()], closing_brackets)
    stem_ends = [word.end() for index, word in enumerate(words) if index not in markers]
    return Template("", name[stem_ends[-1] :]) if markers and stem_ends else None


def iter_affix_templates(name: str) -> Iterator[Template]:
    """Yield a template for each way to split `name` between words into a stem and an affix."""
    words = list(_WORD.finditer(name))
    yield from (Template(name[: word.start()], "") for word in words[1:])
    yield from (Template("", name[word.end() :]) for word in words[:-1])


def iter_label_templates(names: Sequence[str], labels: Sequence[str]) -> Iterator[Template]:
    """Yield the templates under which each of `labels` is the stem of one of `names`."""
    if not labels:
        return
    if _covers_labels(Template(), names, labels):
        yield Template()
        if len(names) > MAX_PROFILED_COLUMNS:
            return
    # Tools replace the punctuation of a label in a column name: Iris-setosa becomes Iris.setosa.
    label_words = re.findall(r"[^\W_]+", max(labels, key=len))
    label_pattern = r"[\W_]*".join(map(re.escape, label_words)) or "$^"
    if len(labels) == 1:  # a single label could match inside any word
        label_pattern = rf"(?<![^\W_]){label_pattern}(?![^\W_])"
    pattern = re.compile(label_pattern, re.IGNORECASE)
    templates = dict.fromkeys(
        Template(name[: match.start()], name[match.end() :])
        for name in filter(pattern.search, names)
        for match in pattern.finditer(name)
    )
    for template in list(templates)[:MAX_CANDIDATES]:
        if any(template) and _covers_labels(template, names, labels):
            yield template


def get_class_stems(names: Sequence[str], labels: Sequence[str] = ()) -> Sequence[str]:
    """Return the part of each of `names` that identifies its class; `labels` help to find it."""
    return _compute_class_stems(tuple(names), tuple(labels))


@lru_cache(8)  # the files of one run have the same header
def _compute_class_stems(names: Sequence[str], labels: Sequence[str]) -> Sequence[str]:
    if len(names) < 2:
        return names
    templates = list(iter_label_templates(names, labels))
    numbered = get_numbered_template(names[0])
    if numbered and len(numbered.find_numbered(names)[0]) == len(names):
        templates.append(numbered)
    prefix = _find_common_words(names)
    suffix = _find_common_words([name[len(prefix) :][::-1] for name in names])[::-1]
    for template in [*templates, Template(prefix, suffix)]:
        if len(stems := template.extract_stems(names)) == len(names):
            return tuple(stems.values())
    return names


def _covers_labels(template: Template, names: Sequence[str], labels: Sequence[str]) -> bool:
    stems = set(template.extract_stems(names).values())
    if stems.issuperset(labels):
        return True
    return set(map(strip_punctuation, stems)).issuperset(map(strip_punctuation, labels))


def _find_common_words(texts: Sequence[str]) -> str:
    """Return the complete words that all of `texts` begin with."""
    first, last = min(texts), max(texts)
    differences = (index for index, (a, b) in enumerate(zip(first, last)) if a != b)
    return re.sub(r"[^\W_]*$", "", first[: next(differences, len(first))])
