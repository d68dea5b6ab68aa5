"""A model as an ONNX graph, from the user's columns to the labels."""
