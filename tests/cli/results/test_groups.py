"""A metric that is only declared is grouped, stored and merged."""

import json

import numpy as np
import pytest

from ce_cli.results.groups import GroupedResult
from ce_core.metrics.base import EventCount, MetricCollection, RowMean
from ce_core.metrics.grouping import GroupIndex, GroupSum, merge_grouped_states

MEAN = RowMean("mean", "value_sum", lambda values: values)
OLD_METRICS = MetricCollection(MEAN)
NEW_METRICS = MetricCollection(
    MEAN,
    RowMean("mean_square", "square_sum", np.square),
    EventCount("negatives", lambda values: values < 0),
)


def compute_result(metrics, values_by_key):
    values = np.concatenate(list(values_by_key.values()), dtype=float)
    row_counts = list(map(len, values_by_key.values()))
    index = GroupIndex.from_ids(np.repeat(np.arange(len(row_counts)), row_counts))
    state = merge_grouped_states([metrics.compute_state(values, index)])
    return GroupedResult("source", list(values_by_key), state)


def merge_through_json(results):
    """Store `results`, read them back with `NEW_METRICS`, and return the columns of their total."""
    texts = [json.dumps(result.to_record(), default=np.ndarray.tolist) for result in results]
    loaded = [GroupedResult.from_record(json.loads(text), NEW_METRICS) for text in texts]
    return GroupedResult.merge_results(loaded).compute_records(NEW_METRICS, "mean").to_lists()


def test_stored_groups_merge_by_key_in_order_of_appearance():
    shards = [{"a": [1, -3], "b": [2]}, {"c": [5], "a": [-4]}, {"b": [4]}]
    columns = merge_through_json([compute_result(NEW_METRICS, shard) for shard in shards])
    assert columns == {
        "group": ["a", "b", "c"],
        "rows": [3, 2, 1],
        "ignored": [0, 0, 0],
        "mean": [-2, 3, 5],
        "mean_square": [26 / 3, 10, 25],
        "negatives": [2, 0, 0],
    }


@pytest.mark.parametrize("order", [1, -1])
def test_metric_is_null_if_any_stored_result_lacks_its_state(order):
    results = [compute_result(OLD_METRICS, {"a": [1]}), compute_result(NEW_METRICS, {"a": [3]})]
    columns = merge_through_json(results[::order])
    assert (columns["mean"], columns["mean_square"], columns["negatives"]) == ([2], [None], [None])


def test_merge_does_not_modify_its_inputs():
    result = compute_result(OLD_METRICS, {"a": [1, 2]})
    GroupedResult.merge_results([result, result, result])
    assert result.to_record()["sums"]["value_sum"].tolist() == [3]


def test_merge_updates_each_group_of_each_shard_once(monkeypatch):
    updated_counts = []

    def update_and_count(field, total, value):
        updated_counts.append(len(total))
        return total + value

    results = [compute_result(OLD_METRICS, {str(index): [index]}) for index in range(100)]
    monkeypatch.setattr(GroupSum, "update_total", update_and_count)
    assert len(GroupedResult.merge_results(results).keys) == 100
    assert sum(updated_counts) == 99 * len(OLD_METRICS.fields)


def test_metrics_may_not_share_a_stored_key():
    with pytest.raises(ValueError, match="distinct"):
        MetricCollection(MEAN, RowMean("mean_square", "value_sum", np.square))
