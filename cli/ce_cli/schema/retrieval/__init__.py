"""Schemas of retrieval scores: a row for each query, or a run with a row for each candidate."""
