"""Tracking through a clip: its order, what each mask depends on, and where masks are kept."""
