"""One frame through the networks: stages, crops, clicks, merging and saved state."""
