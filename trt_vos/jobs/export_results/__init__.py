"""`trt-vos export`: from finished results to a video, EXR frames or a data set."""
