"""Tables with one trap each. The names or the values of the file always identify the schema."""

import numpy as np

from trap_tables.predictions import (
    LABEL_NAMES,
    Draft,
    build_columns,
    build_draft,
    compute_binary_losses,
    compute_losses,
    select_rows,
    split_labels,
)

TRAP_BUILDERS = {}
METADATA_WORDS = [
    "run",
    "error",
    "loss",
    "time",
    "weight",
    "step",
    "index",
    "score",
    "count",
    "fold",
    "other",
]


def register_trap(builder):
    TRAP_BUILDERS[builder.__name__.removeprefix("build_")] = builder
    return builder


def replace_labels(draft, labels):
    *_, label_name = draft.columns
    draft.columns[label_name] = labels
    return draft


def shuffle_label_rows(predictions, draft):
    order = predictions.random.sample(range(predictions.row_count), predictions.row_count)
    draft.label_columns = select_rows(draft.label_columns, order)
    return draft


def build_probability_draft(predictions, name, class_index, label_values):
    """Return the probability of `class_index` in column `name`, and labels from `label_values`."""
    scores = predictions.get_binary_probabilities(class_index)
    labels = [label_values[label] for label in predictions.labels]
    columns = {name: scores.tolist(), predictions.random.choice(LABEL_NAMES): labels}
    return Draft(columns, compute_binary_losses(scores, predictions.labels == class_index))


@register_trap
def build_rare_class(simulator):
    predictions = simulator.draw_predictions((3, 20), rare_class=-1, rare_count=1)
    return build_draft(predictions, naming="named", template="{}")


@register_trap
def build_absent_class(simulator):
    predictions = simulator.draw_predictions(
        (3, 20), rare_class=simulator.random.choice((0, 1, -1))
    )
    return build_draft(predictions, naming="named", template="{}")


@register_trap
def build_metadata_class_name(simulator):
    """A class has a name such as `error`. One label, or the sum of 1, shows that it is a class."""
    random = simulator.random
    score_type, rare_count = random.choice((("probs", 0), ("probs", 1), ("logits", 1)))
    predictions = simulator.draw_predictions((3, 6), rare_class=-1, rare_count=rare_count)
    predictions.class_names[-1] = random.choice(METADATA_WORDS)
    return build_draft(predictions, score_type, "named", "{}")


@register_trap
def build_unusual_class_names(simulator):
    predictions = simulator.draw_predictions((3, 4))
    predictions.class_names = simulator.random.choice(
        (
            ["None", "Mild", "Moderate", "Severe"],
            ["EU", "NA", "APAC", "LATAM"],
            ["<=50K", "50K-100K", ">100K", "n/a"],
            ["C", "C++", "C#", "Objective-C"],
            ["1 star", "2 stars", "3 stars", "4 stars"],
            ["café", "thé", "jus, frais", "eau"],
            ["true", "false", "half-true", "unverified"],
        )
    )[: predictions.class_count]
    return build_draft(predictions, naming="named")


@register_trap
def build_numeric_class_names(simulator):
    predictions = simulator.draw_predictions((3, 5))
    numbers = simulator.random.choice(((1, 2, 3, 4, 5), (3, 5, 8, 9, 12), (0, 2, 4, 6, 8)))
    predictions.class_names = list(numbers[: predictions.class_count])
    return build_draft(predictions, "probs", "named", simulator.random.choice(("p{}", "prob_{}")))


@register_trap
def build_negative_class_probability(simulator):
    name, label_values = simulator.random.choice(
        (
            ("prob_0", (False, True)),
            ("prob_0", (0, 1)),
            ("p0", (0, 1)),
            ("prob_no", ("no", "yes")),
            ("prob_negative", (0, 1)),
            ("prob_ham", ("ham", "spam")),
            ("P(False)", (False, True)),
        )
    )
    predictions = simulator.draw_predictions((2, 2), is_accurate=True)
    return build_probability_draft(predictions, name, 0, label_values)


@register_trap
def build_unnamed_positive_class(simulator):
    label_values = simulator.random.choice((("churn", "stay"), ("M", "B"), (1, 2), ("bad", "good")))
    predictions = simulator.draw_predictions((2, 2), is_accurate=True)
    return build_probability_draft(predictions, "prob", simulator.random.randrange(2), label_values)


@register_trap
def build_signed_labels(simulator):
    predictions = simulator.draw_predictions((2, 2))
    name = simulator.random.choice(("prob", "y_proba", "prob_positive"))
    return build_probability_draft(predictions, name, 1, (-1, 1))


@register_trap
def build_unlabeled_rows(simulator):
    predictions = simulator.draw_predictions((3, 10), is_accurate=True)
    labels = predictions.labels.copy()
    ignored_rows = simulator.random.sample(range(len(labels)), len(labels) // 8)
    labels[ignored_rows] = simulator.random.choice((-1, -100))
    draft = replace_labels(build_draft(predictions, "logits", "numbered"), labels.tolist())
    scores = predictions.get_scores("logits")
    draft.expected_losses = compute_losses(scores[labels >= 0], labels[labels >= 0], "logits")
    return draft


@register_trap
def build_one_based_labels(simulator):
    predictions = simulator.draw_predictions()
    draft = build_draft(predictions, naming=simulator.random.choice(("named", "list")))
    return replace_labels(draft, (predictions.labels + 1).tolist())


@register_trap
def build_one_based_without_last_class(simulator):
    predictions = simulator.draw_predictions((3, 10), is_accurate=True, rare_class=-1)
    draft = build_draft(predictions, naming=simulator.random.choice(("named", "list")))
    return replace_labels(draft, (predictions.labels + 1).tolist())


@register_trap
def build_zero_based_without_first_class(simulator):
    predictions = simulator.draw_predictions((3, 10), is_accurate=True, rare_class=0)
    scores = predictions.get_scores("probs")
    columns = build_columns("V{}", range(1, predictions.class_count + 1), scores)
    columns["label"] = predictions.labels.tolist()
    return Draft(columns, compute_losses(scores, predictions.labels, "probs"))


@register_trap
def build_reordered_numbered_columns(simulator):
    predictions = simulator.draw_predictions()
    draft = build_draft(predictions, naming="numbered")
    *score_names, label_name = draft.columns
    score_names = sorted(score_names, reverse=predictions.class_count <= 10)
    draft.columns = {name: draft.columns[name] for name in (*score_names, label_name)}
    return draft


@register_trap
def build_alphabetical_label_indices(simulator):
    """The labels index the sorted class names, as from LabelEncoder, but the columns do not."""
    predictions = simulator.draw_predictions((3, 6), is_accurate=True)
    predictions.class_names.sort()
    draft = replace_labels(build_draft(predictions, naming="named"), predictions.labels.tolist())
    first_name, *score_names, label_name = draft.columns
    draft.columns = {name: draft.columns[name] for name in (*score_names, first_name, label_name)}
    return draft


@register_trap
def build_features_with_logits(simulator):
    predictions = simulator.draw_predictions((2, 6))
    draft = build_draft(predictions, "logits", "named", "{}")
    names = simulator.random.choice((("pc1", "pc2"), ("bmi_z",), ("temperature", "humidity")))
    draft.columns |= {name: predictions.draw_noise() for name in names}
    return draft


@register_trap
def build_fraction_with_probabilities(simulator):
    predictions = simulator.draw_predictions((2, 6))
    draft = replace_labels(build_draft(predictions, "probs", "named"), predictions.labels.tolist())
    fractions = [round(simulator.random.random(), 4) for _ in predictions.labels]
    draft.columns = {simulator.random.choice(("coverage", "ctr")): fractions} | draft.columns
    return draft


@register_trap
def build_numbered_features_with_binary_score(simulator):
    predictions = simulator.draw_predictions((2, 2), is_accurate=True)
    random = simulator.random
    draft = build_probability_draft(predictions, random.choice(("score", "pred", "xgb")), 1, (0, 1))
    prefix = random.choice(("V", "x", "PC"))
    features = {
        f"{prefix}{n}": predictions.draw_noise() for n in range(1, random.choice((3, 3, 6)))
    }
    draft.columns = features | draft.columns
    return draft


@register_trap
def build_two_models(simulator):
    """The file does not say which model is meant, so ce must ask, and may suggest either."""
    predictions = simulator.draw_predictions((2, 4), is_accurate=True)
    random = simulator.random
    is_binary = predictions.class_count == 2
    template = random.choice(("{}_prob", "prob_{}", "{}")) if is_binary else "{}_prob_"
    columns, losses = {}, ()
    for model in random.choice((("xgb", "lgbm"), ("baseline", "finetuned"), ("rf", "svm"))):
        name = template.format(model)
        if is_binary:
            draft = build_probability_draft(predictions, name, 1, (0, 1))
        else:
            draft = build_draft(predictions, "probs", "numbered", name + "{}")
        draft.columns.popitem()
        columns |= draft.columns
        losses += draft.expected_losses
        noise = np.array([predictions.draw_noise() for _ in predictions.class_names])
        predictions.logits = 0.6 * predictions.logits + 0.5 * noise.T
    return Draft(columns | {"label": predictions.labels.tolist()}, losses, requires_error=True)


@register_trap
def build_prediction_named_as_label(simulator):
    predictions = simulator.draw_predictions((2, 6), is_accurate=True)
    prediction_name, label_name = simulator.random.choice(
        (("Label", "diagnosis"), ("label", "gold"), ("class", "actual"), ("label", "annotation"))
    )
    # Misclassified rows distinguish the labels from the predictions.
    predictions.logits[::7] = np.roll(predictions.logits[::7], 1, axis=1)
    draft = build_draft(predictions, "probs", "named", label_name=label_name)
    draft.columns[prediction_name] = predictions.get_names(predictions.predicted)
    return draft


@register_trap
def build_one_hot_labels(simulator):
    predictions = simulator.draw_predictions((3, 6))
    random = simulator.random
    draft = build_draft(predictions, "probs", "named", random.choice(("prob_{}", "{}_pred")))
    draft.columns.popitem()
    one_hot = np.eye(predictions.class_count, dtype=int)[predictions.labels]
    template = random.choice(("{}", "true_{}", "label_{}"))
    draft.columns |= build_columns(template, predictions.class_names, one_hot)
    return draft


@register_trap
def build_reordered_one_hot_file(simulator):
    predictions = simulator.draw_predictions((3, 6))
    keys = {"id": predictions.draw_ids(True)}
    draft = split_labels(build_draft(predictions, "probs", "named", "{}"), keys, keys)
    one_hot = np.eye(predictions.class_count, dtype=int)[predictions.labels]
    draft.label_columns = keys | build_columns(
        "{}", predictions.class_names[::-1], one_hot[:, ::-1]
    )
    return draft


@register_trap
def build_confidence_only(simulator):
    """With three or more classes, the top probability does not determine the loss."""
    predictions = simulator.draw_predictions((3, 6))
    random = simulator.random
    prediction_name, score_name = random.choice(
        (("prediction_label", "prediction_score"), ("pred", "prob"), ("predicted", "confidence"))
    )
    convert_indices = random.choice((predictions.get_names, np.ndarray.tolist))
    columns = {
        "target": convert_indices(predictions.labels),
        prediction_name: convert_indices(predictions.predicted),
        score_name: predictions.get_scores("probs").max(axis=1).tolist(),
    }
    return Draft(columns, (), requires_error=True)


@register_trap
def build_binary_confidence(simulator):
    """The score is the probability of the predicted class, not of class 1."""
    predictions = simulator.draw_predictions((2, 2), is_accurate=True)
    scores = predictions.get_binary_probabilities(1)
    scores = predictions.round_values(np.maximum(scores, 1 - scores))
    columns = {
        "y_true": predictions.labels.tolist(),
        "prediction": predictions.predicted.tolist(),
        simulator.random.choice(("probability", "prediction_score", "score")): scores.tolist(),
    }
    return Draft(
        columns, compute_binary_losses(scores, predictions.predicted == predictions.labels)
    )


@register_trap
def build_ranked_probabilities(simulator):
    """The columns are the three highest probabilities, so some true classes have none."""
    predictions = simulator.draw_predictions((10, 20), is_accurate=True)
    predictions.logits[0, predictions.labels[0]] = -5
    indices = np.argsort(-predictions.logits, axis=1)[:, :3]
    scores = np.take_along_axis(predictions.get_scores("probs"), indices, axis=1)
    columns = build_columns("top{}_class", (1, 2, 3), indices)
    columns |= build_columns("top{}_prob", (1, 2, 3), scores)
    return Draft(columns | {"label": predictions.labels.tolist()}, (), requires_error=True)


@register_trap
def build_mask_column(simulator):
    predictions = simulator.draw_predictions((3, 10), is_accurate=True)
    random = simulator.random
    mask = np.array(predictions.draw_integers(0, 3)) > 0
    predictions.labels[~mask] = 0
    draft = build_draft(predictions, "logits", random.choice(("numbered", "list")))
    name = random.choice(("mask", "loss_mask", "attention_mask", "valid_mask"))
    draft.columns[name] = mask.astype(random.choice((int, bool))).tolist()
    scores = predictions.get_scores("logits")
    draft.expected_losses = compute_losses(scores[mask], predictions.labels[mask], "logits")
    return draft


@register_trap
def build_causal_shift(simulator):
    """Position t predicts label t+1, as in a Hugging Face causal language model."""
    predictions = simulator.draw_predictions((10, 20), is_accurate=True)
    # Runs of equal labels would fit with and without the shift.
    order = simulator.random.sample(range(predictions.row_count), predictions.row_count // 8 * 8)
    simulator.description["order"] = "shuffled"
    logits = predictions.get_scores("logits")[order].reshape(-1, 8, predictions.class_count)
    labels = np.roll(predictions.labels[order].reshape(-1, 8), 1, axis=1)
    rows = logits[:, :-1].reshape(-1, predictions.class_count)
    losses = compute_losses(rows, labels[:, 1:].ravel(), "logits")
    return Draft({"logits": logits.tolist(), "labels": labels.tolist()}, losses, file_format="npz")


@register_trap
def build_percentages(simulator):
    predictions = simulator.draw_predictions((3, 6))
    predictions.digits = simulator.description["digits"] = 4
    draft = build_draft(predictions, "probs", "named", simulator.random.choice(("{}", "prob_{}")))
    for name in list(draft.columns)[:-1]:
        draft.columns[name] = [round(100 * value, 2) for value in draft.columns[name]]
    return draft


@register_trap
def build_log_probabilities(simulator):
    predictions = simulator.draw_predictions()
    predictions.logits = np.log(predictions.probabilities)
    template = simulator.random.choice(("log_prob_{}", "logprob_{}", "logp_{}"))
    draft = build_draft(predictions, "logits", template=template)
    true_scores = predictions.get_scores("logits")[range(predictions.row_count), predictions.labels]
    draft.expected_losses += (float(-true_scores.mean()),)
    return draft


@register_trap
def build_totals_row(simulator):
    predictions = simulator.draw_predictions((2, 6))
    draft = build_draft(predictions, naming="numbered")
    for values in list(draft.columns.values())[:-1]:
        values.append(round(sum(values), 4))
    replace_labels(draft, [*predictions.labels.tolist(), ""])
    draft.columns = {"id": [*predictions.draw_ids(True), "Total"]} | draft.columns
    draft.file_format = "csv"
    return draft


@register_trap
def build_shuffled_keys(simulator):
    predictions = simulator.draw_predictions()
    name = simulator.random.choice(("id", "PassengerId", "patient", "sku", "key"))
    keys = {name: predictions.draw_ids(simulator.random.random() < 0.5)}
    return shuffle_label_rows(
        predictions, split_labels(build_draft(predictions, "probs"), keys, keys)
    )


@register_trap
def build_composite_keys(simulator):
    """Both files are grouped by the first key, with different orders within a group."""
    predictions = simulator.draw_predictions((2, 6))
    random, rows = simulator.random, range(predictions.row_count)
    outer, inner = random.choice((("qid", "docid"), ("user_id", "item_id"), ("subject", "trial")))
    keys = {outer: [100 + row // 5 for row in rows], inner: [1 + row % 5 for row in rows]}
    draft = split_labels(build_draft(predictions, "probs"), keys, keys)
    order = sorted(rows, key=lambda row: (row // 5, random.random()))
    draft.label_columns = select_rows(draft.label_columns, order)
    return draft


@register_trap
def build_renamed_keys(simulator):
    predictions = simulator.draw_predictions()
    random = simulator.random
    ids = predictions.draw_ids(random.random() < 0.5)
    score_key, label_key = random.choice((("id", "sample_id"), ("image_id", "image"), ("ID", "id")))
    draft = split_labels(build_draft(predictions, "probs"), {score_key: ids}, {label_key: ids})
    return shuffle_label_rows(predictions, draft)


@register_trap
def build_partial_keys(simulator):
    """Each file lacks different rows but both have one length. Only shared rows have a loss."""
    predictions = simulator.draw_predictions((2, 6))
    random = simulator.random
    keys = {"id": predictions.draw_ids(random.random() < 0.5)}
    draft = split_labels(build_draft(predictions, "probs"), keys, keys)
    rows = range(predictions.row_count)
    unscored, unlabeled = random.sample(rows, 2)
    draft.columns = select_rows(draft.columns, [row for row in rows if row != unscored])
    draft.label_columns = select_rows(
        draft.label_columns, [row for row in rows if row != unlabeled]
    )
    shared = [row for row in rows if row not in (unscored, unlabeled)]
    scores = predictions.get_scores("probs")
    draft.expected_losses = compute_losses(scores[shared], predictions.labels[shared], "probs")
    draft.requires_error = True
    return draft


@register_trap
def build_row_index_with_key(simulator):
    """Both files have a fresh pandas index, which contradicts the real key."""
    predictions = simulator.draw_predictions()
    keys = {simulator.random.choice(("id", "filename")): predictions.draw_ids(True)}
    draft = shuffle_label_rows(predictions, split_labels(build_draft(predictions), keys, keys))
    index = {"": list(range(predictions.row_count))}
    draft.columns, draft.label_columns = index | draft.columns, index | draft.label_columns
    draft.file_format = "csv"
    return draft
