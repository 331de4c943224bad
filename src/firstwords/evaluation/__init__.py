"""Scoring text with a language model, and evaluating the model on test suites."""
