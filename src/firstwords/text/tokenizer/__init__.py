"""Fits, loads and saves tokenizers."""
