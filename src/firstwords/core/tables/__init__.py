"""Reads and writes tables: CSV, TSV, xlsx and JSON Lines, and for reading also JSON and Parquet."""
