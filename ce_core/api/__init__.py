"""The public functions that take the options of a loss. Each runs the same code as its command.

Their signatures list every keyword, so that editors and type checkers can show and verify them.
"""
