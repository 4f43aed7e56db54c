"""From final states to PennyLane's measurement results: `exact` without shots, `sampling` with them."""
