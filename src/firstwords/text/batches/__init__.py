"""Stores a corpus as token ids, and draws training batches from it."""
