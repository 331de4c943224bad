"""In which order text is met, and how much of the vocabulary and the task a step shows."""
