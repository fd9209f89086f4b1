"""Run a .tflite: on LCE, LiteRT or TensorFlow, whichever can."""
