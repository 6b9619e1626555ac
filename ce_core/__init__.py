"""Softmax, cross-entropy, the DSSM loss and their gradients, in float64 on NumPy alone."""

from ce_core.errors import InputError
from ce_core.parallel import set_threads

# Every command imports this package, and should load only the modules that it runs.
lazy from ce_core.activations.functions import entropy, log_softmax, logsumexp, softmax
lazy from ce_core.activations.jacobians import log_softmax_jacobian, softmax_jacobian
lazy from ce_core.api.comparison import compare, kl_divergence
lazy from ce_core.api.debugging import check, explain
lazy from ce_core.api.evaluation import evaluate, fit_temperature
lazy from ce_core.api.losses import cross_entropy, cross_entropy_grad
lazy from ce_core.retrieval.embeddings import embedding_grad, embedding_loss
lazy from ce_core.retrieval.scores import dssm_grad, dssm_loss

__all__ = [
    "InputError",
    "check",
    "compare",
    "cross_entropy",
    "cross_entropy_grad",
    "dssm_grad",
    "dssm_loss",
    "embedding_grad",
    "embedding_loss",
    "entropy",
    "evaluate",
    "explain",
    "fit_temperature",
    "kl_divergence",
    "log_softmax",
    "log_softmax_jacobian",
    "logsumexp",
    "set_threads",
    "softmax",
    "softmax_jacobian",
]
