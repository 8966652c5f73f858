"""PyTorch networks, the table of variants and checkpoint loading."""
