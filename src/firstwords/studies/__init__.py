"""Studies: factorial experiments over many runs, and the processes that run their stages."""
