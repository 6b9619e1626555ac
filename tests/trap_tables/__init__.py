"""Seeded prediction tables with known losses, written without reading the schema inference.

Run `python tests/trap_tables --help` to count outcomes or to write one case to a directory.
"""
