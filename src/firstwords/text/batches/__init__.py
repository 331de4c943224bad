"""The token store, and the batches that are drawn from it. Needs no torch."""
