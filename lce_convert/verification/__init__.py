"""Compare a converted model with its source, in three parts.

`input_generator` makes the test cases, `comparator` judges the file on each, and `verdict` says
what follows.
"""
