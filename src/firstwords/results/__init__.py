"""What the verbs return, how it is stored, and its statistics."""
