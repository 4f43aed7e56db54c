"""Classical shadows, which PennyLane draws on the host from our states."""

import numpy as np
import pennylane as qml
from pennylane.measurements import ClassicalShadowMP, ShadowExpvalMP
from pennylane.queuing import AnnotatedQueue
from pennylane.tape import QuantumScript

from qdp_plugins.pennylane.exact import exact_job
from qdp_plugins.pennylane.jobs import Context, run_jobs
from qdp_plugins.pennylane.translation.scan import Scan
from qdp_plugins.pennylane.translation.steps import wires_of
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.arrays import as_tensor
from qdp_plugins.runtime.target import CPU

SHADOWS = (ClassicalShadowMP, ShadowExpvalMP)
BYTES_PER_ENTRY = 64  # PennyLane holds a few complex copies of the state for each shot


def shadow(
    measurement: ClassicalShadowMP | ShadowExpvalMP, tape: QuantumScript, scan: Scan, shots: int, context: Context
) -> np.ndarray:
    """Its result, with the rows first for a batch."""
    measured, others = measurement.wires.labels, set(wires_of(scan.steps)) - set(measurement.wires.labels)
    is_mixed = scan.is_noisy or bool(scan.bits) or len(others) > len(measured)
    wires = qml.wires.Wires(measured if is_mixed else [*measured, *others])
    size = shots * BYTES_PER_ENTRY * (4 * len(wires) + 2 ** min(len(wires) << is_mixed, 128))
    memory.require(size, CPU, f"A shadow of {shots:,} shots on {len(wires)} wires", "Use fewer shots at a time.")

    with AnnotatedQueue():  # keeps what is made here out of any circuit being recorded
        wanted = qml.density_matrix(wires) if is_mixed else qml.measurements.StateMP(wires)
        job = exact_job(QuantumScript(tape.operations, [wanted]), context)
    (result,) = run_jobs([job], context)
    states = as_tensor(result).numpy(force=True)
    process = measurement.process_density_matrix_with_shots if is_mixed else measurement.process_state_with_shots
    rows = states.reshape(-1, *[2] * (len(wires) << is_mixed))
    drawn = np.stack([process(state, wires, shots, context.rng) for state in rows])
    return drawn if states.ndim > 1 + is_mixed else drawn[0]
