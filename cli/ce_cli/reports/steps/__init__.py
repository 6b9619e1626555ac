"""Tables and formulas that show the intermediate steps for a single row."""
