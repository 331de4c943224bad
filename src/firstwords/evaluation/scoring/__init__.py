"""Log-probabilities of texts under a model."""
