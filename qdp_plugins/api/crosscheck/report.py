"""What a cross-check found."""

from dataclasses import dataclass

import numpy as np

WIDEST_BOUND = 1e-2  # states lie at most 2 apart, so passing a wider bound would show little
HEADINGS = ("encoding", "qubits", "framework", "backend", "precision", "error", "bound", "result")


@dataclass(frozen=True, eq=False)
class Comparison:
    """One set of states against one framework."""

    encoding: str
    num_qubits: int
    framework: str
    backend: str  # or "given", for the caller's states
    precision: str
    errors: np.ndarray  # [rows]: 2-norms, infinite for NaN or a wrong shape
    bounds: np.ndarray  # [rows]
    causes: tuple[str, ...]  # of a mismatch, if common mistakes explain it

    @property
    def bad_rows(self) -> np.ndarray:
        """Those beyond their bound, and those whose angles are too large for float64 to judge."""
        return np.flatnonzero(~((self.errors <= self.bounds) & (self.bounds <= WIDEST_BOUND)))

    @property
    def ok(self) -> bool:
        return len(self.errors) > 0 and len(self.bad_rows) == 0

    def cells(self) -> tuple[str, ...]:
        bad = self.bad_rows
        row = bad[self.errors[bad].argmax()] if len(bad) else self.errors.argmax()
        where = f"{len(bad)} of {len(self.errors)} rows (worst: row {row})"
        if self.ok:
            result = "ok"
        elif (self.errors <= self.bounds).all():
            result = f"UNDECIDED in {where}: the angles are too large for float64. Rescale the features."
        else:
            result = f"MISMATCH in {where}. Likely cause: {' + '.join(self.causes) or 'none of the common ones'}"
        figures = f"{self.errors[row]:.1e}", f"{self.bounds[row]:.1e}"
        return self.encoding, str(self.num_qubits), self.framework, self.backend, self.precision, *figures, result


@dataclass(frozen=True, repr=False)
class Report:
    """It prints as a table, and is true only if it is `ok`."""

    comparisons: tuple[Comparison, ...]

    @property
    def ok(self) -> bool:
        return bool(self.comparisons) and all(comparison.ok for comparison in self.comparisons)

    @property
    def max_error(self) -> float:
        return float(max((comparison.errors.max() for comparison in self.comparisons), default=np.inf))

    @property
    def causes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(cause for comparison in self.comparisons for cause in comparison.causes))

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        table = [HEADINGS, *(comparison.cells() for comparison in self.comparisons)]
        widths = [max(map(len, column)) for column in zip(*table)]
        lines = ["  ".join(cell.ljust(width) for cell, width in zip(cells, widths)).rstrip() for cells in table]
        passed = sum(comparison.ok for comparison in self.comparisons)
        return "\n".join([*lines, f"{passed} of {len(self.comparisons)} comparisons passed."])
