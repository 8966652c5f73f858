"""The tracker, its memory bank, back ends and media. Never imports PyTorch."""
