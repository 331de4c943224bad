"""Tasks that a model is fine-tuned for: their inputs, losses, decoding and metrics."""
