"""The reader for delimited text: CSV, TSV and whitespace-separated tables.

    chunks → tokenizer → rows → cells and numbers

`dialect` and `header` inspect the first lines, and `table` combines the stages. Arrow's CSV reader
is not used, because it takes 65 times as long on a table with 32,000 columns.
"""
