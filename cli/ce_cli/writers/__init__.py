"""Writers: one module for each output format, and atomic output files."""
