"""The formats that `trt-vos export` writes."""
