"""Run a source as it is, for verification, and say where its own rounding matters."""
