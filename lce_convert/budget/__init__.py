"""Find the passes with which a file fits a size, and loses least."""
