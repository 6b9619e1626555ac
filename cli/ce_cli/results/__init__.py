"""Results that can be stored as JSON and merged: their serialization, migration and merging."""
