"""Small neural networks that name faults, and their transfer to a new condition."""
