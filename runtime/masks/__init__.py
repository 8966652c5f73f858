"""Masks in memory: label maps, packed masks, logits, and the rule for overlaps."""
