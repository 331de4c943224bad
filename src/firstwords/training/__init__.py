"""The one training loop, with its optimizers, schedules and checkpoints."""
