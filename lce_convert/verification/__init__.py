"""Check that a file computes what its source does."""
