"""From a Qiskit circuit to a core circuit.

`scan` splits a circuit into hashable `operations` and numbers, `lowering` turns the operations into layers, `layout`
settles which values differ by row, and `program` joins the cached plan with the numbers. The other files serve these.
"""
