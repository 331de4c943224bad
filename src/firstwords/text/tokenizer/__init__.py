"""Fitting tokenizers, and encoding text as plain text. Needs no torch."""
