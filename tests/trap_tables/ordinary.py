"""Tables without a trap: controls, and tables with common extra columns."""

import numpy as np

from trap_tables.predictions import (
    LABEL_NAMES,
    Draft,
    build_columns,
    build_draft,
    compute_binary_losses,
    compute_log_softmax,
    compute_losses,
    split_labels,
)

SENTENCES = ("Great value, would buy again", 'He wrote "no"', "arrived late", "It's fine.", "ok")


def draw_id_column(predictions):
    """Return no column, a pandas or R row index, or an id column."""
    random, row_count = predictions.random, predictions.row_count
    return random.choice(
        (
            {},
            {},
            {"": list(range(row_count))},
            {"": list(range(1, row_count + 1))},
            {random.choice(("id", "Id", "row_id", "sample_id")): predictions.draw_ids(False)},
            {random.choice(("id", "image_id", "ImageId", "ID")): predictions.draw_ids(True)},
        )
    )


def arrange_columns(predictions, draft, extra_columns):
    """Add an id and `extra_columns` around the scores, with the labels first or last."""
    random = predictions.random
    label_name, labels = draft.columns.popitem()
    leading, trailing = draw_id_column(predictions), {}
    other_columns = [(label_name, labels), *extra_columns.items()]
    random.shuffle(other_columns)
    for name, values in other_columns:
        random.choice((leading, trailing))[name] = values
    draft.columns = leading | draft.columns | trailing
    return draft


def build_binary_draft(predictions):
    random = predictions.random
    label_values = random.choice(((0, 1), (0, 1), (False, True), ("no", "yes"), (0.0, 1.0)))
    if random.random() < 0.3:
        name = "logit"
        scores = predictions.round_values(predictions.logits[:, 1] - predictions.logits[:, 0])
        logits = np.column_stack([np.zeros_like(scores), scores])
        losses = compute_losses(logits, predictions.labels, "logits")
    else:
        name = random.choice(("prob", "probability", "y_proba", "y_prob", "pred_proba"))
        scores = predictions.get_binary_probabilities(1)
        losses = compute_binary_losses(scores, predictions.labels == 1)
    labels = [label_values[label] for label in predictions.labels]
    return Draft({name: scores.tolist(), random.choice(LABEL_NAMES): labels}, losses)


def build_multiclass_control(simulator):
    predictions = simulator.draw_predictions(has_all_classes=False)
    return arrange_columns(predictions, build_draft(predictions), {})


def build_binary_control(simulator):
    predictions = simulator.draw_predictions((2, 2))
    return arrange_columns(predictions, build_binary_draft(predictions), {})


def build_array_control(simulator):
    draft = build_draft(simulator.draw_predictions(has_all_classes=False), naming="list")
    draft.file_format = simulator.random.choice(("npz", "npz", "jsonl", "parquet", "csv"))
    return draft


def build_label_file_control(simulator):
    predictions = simulator.draw_predictions(has_all_classes=False)
    keys = draw_id_column(predictions)
    return split_labels(build_draft(predictions), keys, keys)


def build_typed_control(simulator):
    """Return a few rows of short numbers, mostly with the highest score on the true class."""
    random = simulator.random
    class_names = simulator.draw_class_names((2, 4))
    class_count, row_count = len(class_names), random.randint(2, 12)
    score_type = random.choice(("probs", "logits"))
    if score_type == "probs":
        cuts = [sorted(random.sample(range(1, 10), class_count - 1)) for _ in range(row_count)]
        scores = np.diff(cuts, prepend=0, append=10) / 10
        # The documentation requires a marker on probabilities with fewer than 8 rows.
        template = "prob_{}" if row_count < 8 else random.choice(("{}", "p_{}"))
    else:
        values = random.choice((range(-3, 6), (-2.0, -1.2, -0.5, 0.1, 0.3, 1.0, 1.5, 2.0, 3.2)))
        scores = np.array([random.choices(values, k=class_count) for _ in range(row_count)])
        scores[0, 0] = 2
        template = random.choice(("{}", "logit_{}"))
    labels = [
        int(row.argmax()) if random.random() < 0.7 else random.randrange(class_count)
        for row in scores
    ]
    columns = build_columns(template, class_names, scores)
    columns["label"] = random.choice((labels, [class_names[label] for label in labels]))
    simulator.description |= {"rows": row_count, "classes": class_count}
    return Draft(columns, compute_losses(scores, labels, score_type), file_format="csv")


def draw_extra_columns(predictions, labels):
    """Return one to four groups of columns that are neither scores nor labels."""
    random, row_count = predictions.random, predictions.row_count
    label_values = dict(zip(predictions.labels.tolist(), labels))
    log_probabilities = compute_log_softmax(predictions.logits)
    row_losses = -log_probabilities[np.arange(row_count), predictions.labels]
    confidences = predictions.round_values(predictions.probabilities.max(axis=1))
    predicted = [label_values[index] for index in predictions.predicted.tolist()]
    groups = (
        {random.choice(("text", "sentence", "review")): random.choices(SENTENCES, k=row_count)},
        {random.choice(("fold", "kfold")): predictions.draw_integers(0, 4)},
        {"epoch": [random.randint(1, 30)] * row_count},
        {random.choice(("split", "source")): random.choices(("val", "test"), k=row_count)},
        {random.choice(("prediction", "predicted", "pred_label", "predict")): predicted},
        {"predicted": predicted, "confidence": confidences.tolist()},
        {random.choice(("loss", "nll")): predictions.round_values(row_losses).tolist()},
        {"latency_ms": [round(random.lognormvariate(3.5, 0.4), 1) for _ in labels]},
        {"correct": (predictions.predicted == predictions.labels).tolist()},
        {"age": predictions.draw_integers(18, 90), "income": predictions.draw_noise(5e4, 9e3)},
        {f"feature_{index}": predictions.draw_noise() for index in range(3)},
    )
    selected = [groups[index] for index in random.sample(range(len(groups)), random.randint(1, 4))]
    return {name: values for group in selected for name, values in group.items()}


def add_extra_columns(predictions, draft):
    *_, labels = draft.columns.values()
    return arrange_columns(predictions, draft, draw_extra_columns(predictions, labels))


def build_multiclass_table(simulator):
    predictions = simulator.draw_predictions()
    naming = simulator.random.choice(("named", "named", "numbered", "numbered", "list"))
    return add_extra_columns(predictions, build_draft(predictions, naming=naming))


def build_binary_table(simulator):
    predictions = simulator.draw_predictions((2, 2))
    return add_extra_columns(predictions, build_binary_draft(predictions))


def build_tool_table(simulator):
    """Return the output of H2O, tidymodels, caret, PyCaret 3 or mlr3, with the true labels."""
    predictions = simulator.draw_predictions()
    prediction_name, template, label_name = simulator.random.choice(
        (
            ("predict", "{}", "actual"),
            (".pred_class", ".pred_{}", "truth"),
            ("pred", "{}", "obs"),
            ("prediction_label", "prediction_score_{}", "target"),
            ("response", "prob.{}", "truth"),
        )
    )
    draft = build_draft(predictions, "probs", "named", template, label_name)
    draft.columns = {prediction_name: predictions.get_names(predictions.predicted)} | draft.columns
    return draft


def build_kaggle_table(simulator):
    predictions = simulator.draw_predictions()
    keys = {"id": predictions.draw_ids(simulator.random.random() < 0.5)}
    usage = simulator.random.choices(("Public", "Private"), k=predictions.row_count)
    draft = split_labels(build_draft(predictions, "probs"), keys, keys)
    draft.label_columns["Usage"] = usage
    return draft


CONTROL_BUILDERS = (
    *[build_multiclass_control] * 3,
    build_binary_control,
    build_array_control,
    build_label_file_control,
    build_typed_control,
)
ORDINARY_BUILDERS = (
    *[build_multiclass_table] * 4,
    build_binary_table,
    build_tool_table,
    build_kaggle_table,
)
