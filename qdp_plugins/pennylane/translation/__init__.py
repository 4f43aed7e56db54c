"""From PennyLane's operations to a core circuit.

`expansion` decomposes what has no rule, `description` splits operations into hashable structure and numbers, and
`binding` joins a cached plan of that structure with the numbers.
"""
