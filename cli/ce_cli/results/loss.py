"""The result of ce loss."""

from typing import Any, override

from ce_cli.results.base import Result
from ce_cli.results.migration import get_count_per_row
from ce_cli.writers.base import Record
from ce_core.losses.reductions import LossState
from ce_core.state import deserialize_state, serialize_state
lazy from ce_core.metrics.base import MetricCollection
lazy from ce_core.metrics.loss import LOSS_METRICS


class LossResult(Result[LossState]):
    """The loss of one input at one temperature."""

    command = "loss"

    @override
    def compute_metrics(self) -> Record:
        return self.swept_options | self.state.compute_metrics(self.options["reduction"])

    @classmethod
    @override
    def get_group_metrics(cls, options: Record) -> MetricCollection[Any]:
        return LOSS_METRICS

    @override
    def serialize_state(self) -> Record:
        return serialize_state(self.state)

    @classmethod
    @override
    def deserialize_state(cls, record: Record) -> LossState:
        state = deserialize_state(LossState, record)
        return state._replace(count_per_row=get_count_per_row(record["options"]))

    @property
    @override
    def depends_on_class_order(self) -> bool:
        ignores_class = self.options["ignore_index"] >= 0
        has_weights = self.options["class_weights"] or len(self.options["pos_weight"] or ()) > 1
        return bool(has_weights) or ignores_class or self.has_external_labels
