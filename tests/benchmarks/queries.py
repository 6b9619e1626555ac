"""Peers that are one streaming polars query. Usage: python queries.py TASK ARGUMENT...

They have an expression for each class, so they are practical only for a few classes.
"""

import sys

import polars as pl

LABEL = pl.col("label")
LOSS = pl.col("loss")
NON_SCORE_COLUMNS = ("label", "user", "id")
GAMMA = 5  # ce's default
CLIP = 1e-7  # As in jobs.py


def scan_scores(path):
    """Return a lazy frame of the CSV at `path`, or stdin for "-", and its score column names."""
    frame = pl.scan_csv(sys.stdin.buffer if path == "-" else path)
    return frame, [name for name in frame.collect_schema() if name not in NON_SCORE_COLUMNS]


def select_label_score(class_names):
    """Return an expression for the score of each row's label."""
    return pl.coalesce(pl.when(index == LABEL).then(name) for index, name in enumerate(class_names))


def add_loss_column(frame, class_names, target_score, scale=1):
    """Add the column loss = logsumexp(scale·scores) - scale·target_score to `frame`."""
    maximum = pl.col("maximum")
    exp_sum = pl.sum_horizontal((scale * (pl.col(name) - maximum)).exp() for name in class_names)
    frame = frame.with_columns(maximum=pl.max_horizontal(class_names))
    return frame.with_columns(loss=exp_sum.log() + scale * (maximum - target_score))


def collect_mean(frame, expression):
    return frame.select(expression.mean()).collect(engine="streaming").item()


def compute_loss(path):
    frame, class_names = scan_scores(path)
    return collect_mean(add_loss_column(frame, class_names, select_label_score(class_names)), LOSS)


def compute_joined_loss(scores_path, labels_path):
    frame, class_names = scan_scores(scores_path)
    labels = pl.scan_csv(labels_path).with_columns(LABEL.cast(pl.Enum(class_names)).to_physical())
    frame = frame.join(labels, on="id")
    return collect_mean(add_loss_column(frame, class_names, select_label_score(class_names)), LOSS)


def compute_clipped_loss(path):
    frame, class_names = scan_scores(path)
    return collect_mean(frame, -select_label_score(class_names).clip(CLIP, 1 - CLIP).log())


def compute_binary_loss(path):
    probability = pl.col("probability")
    label_probability = pl.when(LABEL == 1).then(probability).otherwise(1 - probability)
    return collect_mean(pl.scan_csv(path), -label_probability.log())


def compute_loss_by_user(path):
    """Print each user's mean loss, and return the last."""
    frame, class_names = scan_scores(path)
    groups = (
        add_loss_column(frame, class_names, select_label_score(class_names))
        .group_by("user", maintain_order=True)
        .agg(pl.len(), LOSS.mean(), std=LOSS.std())
        .collect(engine="streaming")
    )
    print(groups.select("loss").write_csv(), end="")
    return groups["loss"][-1]


def write_gradient(path, output_path):
    frame, class_names = scan_scores(path)
    gradient_columns = (
        pl.col(name) / pl.col("exp_sum") - (index == LABEL)
        for index, name in enumerate(class_names)
    )
    (
        frame.with_columns(maximum=pl.max_horizontal(class_names))
        .with_columns((pl.col(class_names) - pl.col("maximum")).exp())
        .with_columns(exp_sum=pl.sum_horizontal(class_names))
        .select(gradient_columns)
        .sink_csv(output_path)
    )


def compute_dssm_loss(path):
    frame, class_names = scan_scores(path)
    positive_score = pl.col(class_names[0])
    return collect_mean(add_loss_column(frame, class_names, positive_score, scale=GAMMA), LOSS)


def scan_trec_file(path, *column_names):
    return pl.scan_csv(path, separator=" ", has_header=False, new_columns=list(column_names))


def compute_trec_loss(run_path, qrels_path):
    """Print the chance level, top-1 and MRR, and return the loss. Duplicates are not detected."""
    qrels = scan_trec_file(qrels_path, "query", "_", "doc", "grade")
    run = scan_trec_file(run_path, "query", "_", "doc", "rank", "score", "tag")
    judged_run = (
        run.select("query", "doc", "score")
        .join(qrels.select("query", "doc", "grade"), on=["query", "doc"], how="left")
        .collect(engine="streaming")
        .lazy()
    )
    is_relevant = pl.col("grade").fill_null(0) > 0
    margin = pl.col("negative_score") - pl.col("score")
    negatives = judged_run.filter(~is_relevant).select("query", negative_score="score")
    positives = (
        judged_run.filter(is_relevant)
        .with_row_index()
        .join(negatives, on="query")
        .group_by("index")
        .agg(pl.len(), exp_sum=(GAMMA * margin).exp().sum(), rank=1 + (margin >= 0).sum())
        .collect(engine="streaming")
    )
    ranks = positives["rank"]
    print(positives["len"].log1p().mean(), (ranks == 1).mean(), (1 / ranks).mean())
    return positives["exp_sum"].log1p().mean()


TASKS = frozendict(
    loss=compute_loss,
    joined_loss=compute_joined_loss,
    clipped_loss=compute_clipped_loss,
    binary_loss=compute_binary_loss,
    loss_by_user=compute_loss_by_user,
    grad=write_gradient,
    dssm=compute_dssm_loss,
    trec_dssm=compute_trec_loss,
)

if __name__ == "__main__":
    task_name, *arguments = sys.argv[1:]
    print(TASKS[task_name](*arguments))
