"""Model families: each brings a memory policy and the order of its stages."""
