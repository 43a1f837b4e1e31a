"""A model as an ONNX graph, from the caller's columns to the decision."""
