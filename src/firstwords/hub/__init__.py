"""Hugging Face folders: writing ours, and reading ours and other people's."""
