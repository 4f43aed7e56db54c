"""Parameter shift: `shifts` runs it on the device as rows of one batch, and `transform` mends PennyLane's own."""
