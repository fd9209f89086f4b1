"""Smaller encodings of a converted file: int8, and palettes."""
