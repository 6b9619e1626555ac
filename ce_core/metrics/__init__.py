"""Metrics of predictions, with state that merges across batches, files and machines."""
