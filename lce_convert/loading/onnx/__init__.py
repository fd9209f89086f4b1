"""Read an ONNX file, translate it to TensorFlow's ops, and run the file itself beside that."""
