"""The flat, hashable form of a circuit's instructions."""

from typing import Any, NamedTuple

Qubits = tuple[int, ...]


class Context(NamedTuple):
    """What the operations around a gate do to it."""

    controls: Qubits = ()
    values: tuple[int, ...] = ()
    inverse: bool = False

    def inverted(self, really: bool = True) -> "Context":
        return self._replace(inverse=self.inverse != really)

    def under(self, controls: Qubits, state: int) -> "Context":
        values = tuple(state >> k & 1 for k in range(len(controls)))
        return Context(self.controls + controls, self.values + values, self.inverse)


PLAIN = Context()
BASIS_GATES = {"rz", "u", "u2", "u3"}  # their other structure, if any, is constant angles that replace the values

# A standard gate's name or another kind, the qubits, the context, how many values it takes, and any other structure.
Op = tuple[str, Qubits, Context, int, Any]
