"""`trt-vos batch`: many clips, on this machine or on a Ray cluster."""
