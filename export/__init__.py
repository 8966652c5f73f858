"""Networks to ONNX stages, with precision in the graph."""
