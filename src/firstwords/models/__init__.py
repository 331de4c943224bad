"""Backbones: packed ids in, hidden states out.

Shapes: B rows, T row length, D width, H heads, V vocabulary, N tokens.
"""
