"""The two custom ops of local attention, from definition to TensorRT plugin."""
