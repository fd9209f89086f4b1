"""The way a model travels, as a list of stages, and what the user may vary in it."""
