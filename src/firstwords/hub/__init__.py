"""Exports models as Hugging Face folders, and loads them from runs, folders and the Hub."""
