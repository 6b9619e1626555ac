"""Converting click's values of the shared options to typed configuration.

Each `pop_` function removes the parameters that it converts, so that only the command's own remain.
A parameter that the command does not declare has its default.
"""

from typing import Any

from ce_cli.errors import CliError
from ce_cli.readers.source import Source
from ce_cli.schema.options import InputOptions
from ce_cli.writers.destination import Destination
from ce_core.losses.config import LossConfig
from ce_core.validation import validate_positive
lazy from ce_cli.readers.class_names import read_class_names

type Parameters = dict[str, Any]  # by click's parameter name

_SWEEP_COMMANDS = ("softmax", "loss")  # the commands that accept several temperatures


def pop_input_options(parameters: Parameters, has_label_file: bool) -> InputOptions:
    """Remove the options that describe the input from `parameters`, and validate them."""
    target = parameters.pop("target", None)
    label_column = parameters.pop("label_column", None)
    if target is not None and (has_label_file or label_column):
        raise CliError(
            "-t sets the label of every row, and cannot be combined with --labels or --label-column"
        )
    by = parameters.pop("by", None)
    multi_label = parameters.pop("multi_label", False)
    if by == "label" and multi_label:
        raise CliError(
            "--by label requires one label per row, and cannot be combined with --multi-label; "
            "ce eval reports the loss of each column"
        )

    encoding = parameters.pop("encoding", None)
    names, is_vocabulary = parameters.pop("names", ()), False
    if isinstance(names, Source):
        names, is_vocabulary = read_class_names(names, encoding)
    labels_as = parameters.pop("labels_as", None)
    if is_vocabulary:
        labels_as = "indices"  # the label 7 is the token with id 7, never the token "7"

    return InputOptions(
        columns=parameters.pop("columns", None),
        names=names,
        vocabulary=is_vocabulary,
        header=parameters.pop("header", None),
        delimiter=parameters.pop("delimiter", None),
        encoding=encoding,
        from_=parameters.pop("from_", None),
        binary=parameters.pop("binary", False),
        multi_label=multi_label,
        class_axis=parameters.pop("class_axis", InputOptions.class_axis),
        one_based=parameters.pop("one_based", False),
        target=target,
        has_label_file=has_label_file,
        label_column=label_column,
        labels_header=parameters.pop("labels_header", None),
        labels_as=labels_as,
        ignore_index=parameters.pop("ignore_index", InputOptions.ignore_index),
        join=parameters.pop("join", None),
        by_position=parameters.pop("by_position", False),
        allow_unmatched=parameters.pop("allow_unmatched", False),
        positive=parameters.pop("positive", None),
        query_column=parameters.pop("query_column", None),
        doc_column=parameters.pop("doc_column", None),
        weight_column=parameters.pop("weight_column", None),
        mask=not parameters.pop("no_mask", False),
        mask_column=parameters.pop("mask_column", None),
        shift=parameters.pop("shift", None),
        sequence_column=parameters.pop("sequence_column", None),
        by=by,
    )


def pop_temperatures(parameters: Parameters, command_name: str | None) -> list[float]:
    """Remove the values of -T from `parameters`, and validate them for `command_name`."""
    temperatures = parameters.pop("temperature", [LossConfig.temperature])
    if len(temperatures) > 1 and command_name not in _SWEEP_COMMANDS:
        raise CliError(
            f"ce {command_name} takes one temperature, not {len(temperatures)}; "
            "only ce softmax and ce loss accept several"
        )
    return [validate_positive("temperature", temperature) for temperature in temperatures]


def pop_loss_config(
    parameters: Parameters, options: InputOptions, temperature: float, has_teacher: bool
) -> LossConfig:
    """Remove the options of the loss from `parameters`. `options` has those that both share."""
    return LossConfig(
        from_probs=options.from_ == "probs",
        binary=options.binary,
        temperature=temperature,
        softcap=parameters.pop("softcap", None),
        label_smoothing=parameters.pop("label_smoothing", LossConfig.label_smoothing),
        class_weights=parameters.pop("class_weights", None),
        pos_weight=parameters.pop("pos_weight", None),
        ignore_index=options.ignore_index,
        one_based=options.one_based,
        z_loss=parameters.pop("z_loss", LossConfig.z_loss),
        base=parameters.pop("base", LossConfig.base),
        focal=parameters.pop("focal", None),
        clip=parameters.pop("clip", None),
        multi_label=options.multi_label,
        teacher=has_teacher,
        alpha=parameters.pop("alpha", LossConfig.alpha),
        precision=parameters.pop("precision", LossConfig.precision),
    )


def pop_destination(parameters: Parameters) -> Destination:
    """Remove the options that select the output and its format from `parameters`."""
    destination = Destination.from_options(
        parameters.pop("format_"), parameters.pop("output"), parameters.pop("digits")
    )
    if metric := parameters.pop("metric", None):
        destination = destination.select_metric(metric)
    if parameters.pop("line_buffered", False):
        destination = destination.enable_line_buffering()
    return destination
