"""Curricula: the order of the text, and how the vocabulary and the task change during a run."""
