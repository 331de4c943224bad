"""The model architectures. Each backbone maps packed token ids to hidden states.

Tensor shapes use one legend: B rows in the batch, T row length, D width, H heads,
V vocabulary size, N tokens. Activations are [N, D], without padding; only attention lays them
out as [B, H, T, D / H]. Start with `backbone.py` and `rows.py`.
"""
