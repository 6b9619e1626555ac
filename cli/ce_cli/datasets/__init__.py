"""Tables as batches for the engine: opening, joins, sequences and groups."""
