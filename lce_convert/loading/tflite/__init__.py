"""A .tflite as a source. The ops that our passes understand are lifted; the rest are carried."""
