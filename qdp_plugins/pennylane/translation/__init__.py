"""From PennyLane's operations and observables to a core program.

`scan` runs on every call, and splits them into hashable steps and numbers. `steps` builds a program from those once.
"""
