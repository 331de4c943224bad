"""Pre-training objectives: how a batch of text becomes inputs and targets, and their loss."""
