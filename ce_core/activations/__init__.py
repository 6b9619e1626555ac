"""From scores to distributions: the softmax kernel, links, Jacobians and the KL divergence."""
