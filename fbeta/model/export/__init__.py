"""Writing ONNX: a graph, its inputs, and the built-in metrics and kernels."""
