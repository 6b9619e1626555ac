"""One module for each loss, and what they share: targets, masks, weights and reductions."""
