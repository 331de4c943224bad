"""Users' text as documents of sentences. Needs no torch."""
