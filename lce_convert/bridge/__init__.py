"""Between the graph library and TensorFlow: freezing, Grappler, sessions and MLIR."""
