"""The parts of a pre-training run: its recipe, data, budget, objective and curriculum."""
