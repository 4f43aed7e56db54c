"""Gradients by shifts: `shifts` runs them as rows of one batch, and `transform` mends those of PennyLane."""
