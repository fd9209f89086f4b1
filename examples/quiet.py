"""Import this before TensorFlow. It selects the Keras that Larq needs, and silences their logs."""

import logging
import os
import sys
import warnings

os.environ["TF_USE_LEGACY_KERAS"] = "1"
logging.disable(logging.WARNING)
warnings.simplefilter("ignore")

# TensorFlow's C++ code writes to descriptor 2. Python's own errors still reach the terminal.
sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)
os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
