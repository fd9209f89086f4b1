"""Run a .tflite: on our kernels, on LCE, or on builtin ops alone, whichever can."""
