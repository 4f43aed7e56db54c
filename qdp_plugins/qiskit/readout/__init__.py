"""From a program to results: `expectations` of observables, measured `outcomes`, and their `jacobians`."""
