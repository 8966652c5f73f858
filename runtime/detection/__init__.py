"""Finding objects without prompts."""
