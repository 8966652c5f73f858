"""Ways to check a model: other back ends, comparisons, scores and reductions."""
