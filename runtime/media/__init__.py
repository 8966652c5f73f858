"""Reading frames, masks and prompts; writing results."""
