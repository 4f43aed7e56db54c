"""Instructions that prepare a state. On untouched qubits it is written directly."""

from collections.abc import Sequence

import numpy as np
from qiskit.circuit import Instruction, library

from qdp_plugins.program.operations import Reset
from qdp_plugins.qiskit.state_prep import QdpStatePrep, is_unbound
from qdp_plugins.qiskit.translation.matrices import read_matrix
from qdp_plugins.qiskit.translation.scan import Scan
from qdp_plugins.qiskit.translation.steps import PLAIN, Site


def read_reset(scan: Scan, operation: Instruction, site: Site) -> None:
    site.require_plain(operation.name)
    scan.mix([Reset(qubit) for qubit in site.qubits if not scan.is_fresh((qubit,), PLAIN)], operation.name)


def read_initialize(scan: Scan, operation: library.Initialize, site: Site) -> None:
    read_reset(scan, operation, site)
    if _holds_amplitudes(operation):
        read_preparation(scan, operation._stateprep, site)
    else:
        scan.circuit(operation.definition, site)


def read_raw_feature_vector(scan: Scan, operation: Instruction, site: Site) -> None:
    read_reset(scan, operation, site)
    read_encoding(scan, QdpStatePrep(operation.params), site)


def read_preparation(scan: Scan, gate: library.StatePreparation, site: Site) -> None:
    if _holds_amplitudes(gate) and not gate._inverse and scan.is_fresh(site.qubits, site.context):
        _amplitudes(scan, gate.params, site)
    else:
        scan.circuit(gate.definition, site)


def _holds_amplitudes(preparation: Instruction) -> bool:
    """Rather than a label or an index."""
    return len(preparation.params) > 1 and not isinstance(preparation.params[0], str)


def _amplitudes(scan: Scan, amplitudes: Sequence[complex], site: Site) -> None:
    scan.add("amplitudes", site.qubits, PLAIN)
    scan.payloads.append(np.asarray(amplitudes))


def read_encoding(scan: Scan, gate: QdpStatePrep, site: Site) -> None:
    encoding, features, context = gate.encoding, gate.features, site.context.inverted(gate.inverted)
    fresh = scan.is_fresh(site.qubits, context)
    if encoding.takes_amplitudes and not gate.is_parameterized():
        gate.check()
        return _amplitudes(scan, features, site) if fresh else scan.circuit(gate.definition, site)
    if encoding.takes_amplitudes:  # numbers that are set aside are real, so a complex one becomes an expression
        zero = 0 * next(filter(is_unbound, features))
        features = [zero + value if isinstance(value, complex) else value for value in features]
    if encoding.loads_data and not encoding.is_wide_basis:
        scan.add("load" if fresh else "check", site.qubits, PLAIN, features, encoding)
        if fresh:
            return None
    if encoding.takes_amplitudes:
        return read_matrix(scan, gate, site)
    return scan.add("encoding", site.qubits, context, features, encoding)
