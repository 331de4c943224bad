"""Reads the files that models are fine-tuned and tested on. Needs no torch."""
