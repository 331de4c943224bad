"""The results that the public functions return, their files, and their statistics."""
