"""Conditional random fields for semantic role labelling."""
