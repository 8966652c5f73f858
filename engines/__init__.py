"""ONNX to TensorRT engines; the engine folder and its manifest."""
