"""Turns files into corpora, tokens and batches, without torch."""
