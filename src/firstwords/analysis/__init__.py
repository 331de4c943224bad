"""Reads stored runs and studies, and tests their differences. Needs no torch."""
