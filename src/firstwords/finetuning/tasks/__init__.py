"""The downstream tasks, each with its features, loss and metric."""
