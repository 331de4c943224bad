"""Grids of runs: their design, their stages, and the processes that run them."""
