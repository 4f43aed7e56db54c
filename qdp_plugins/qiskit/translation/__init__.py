"""From a Qiskit circuit to the core's program and its values.

`scan` splits a circuit into hashable `steps` and numbers, `builder` turns the steps into operations once per structure,
and `circuit` joins those with a call's values. The other files serve these.
"""
