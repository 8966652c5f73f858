"""What a user says of objects, and the readers of prompt, mask and label files."""
