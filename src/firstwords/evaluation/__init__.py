"""Scores text with a language model, and tests the model on suites."""
