"""Back ends: each brings buffers and a way to run a stage."""
