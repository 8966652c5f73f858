"""A result folder that a person edits: what `trt-vos studio` does, apart from HTTP."""
