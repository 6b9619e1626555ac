"""Opening the scores of --teacher, and joining them to those of the student."""

from dataclasses import replace

from ce_cli.datasets.dataset import Dataset
from ce_cli.datasets.joins import join_datasets
from ce_cli.datasets.opening import open_secondary_dataset
from ce_cli.errors import AmbiguousInputError
from ce_cli.readers.source import Source
from ce_cli.schema.options import InputOptions, InputRequirements

_REQUIREMENTS = InputRequirements(
    needs_labels=True, labels_optional=True, probabilities="read", array_pattern=r"teacher\w*"
)


def join_teacher(source: Source, student: Dataset, options: InputOptions) -> Dataset:
    """Return `student` with the scores in `source` as its teacher logits."""
    return join_datasets(student, _open_teacher(source, options), options, "teacher")


def _open_teacher(source: Source, options: InputOptions) -> Dataset:
    """Open a teacher. --from applies to inline numbers, and to a file only if it is ambiguous."""
    teacher_options = InputOptions(
        class_axis=options.class_axis, binary=options.binary, encoding=options.encoding
    )
    if not source.inline_text:
        try:
            return open_secondary_dataset(source, teacher_options, _REQUIREMENTS)
        except AmbiguousInputError:
            if not options.from_:
                raise
    teacher_options = replace(teacher_options, from_=options.from_)
    return open_secondary_dataset(source, teacher_options, _REQUIREMENTS)
