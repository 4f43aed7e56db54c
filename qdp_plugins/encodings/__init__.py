"""The named encodings, each written once as layers."""

from qdp_plugins.encodings.catalogue import CATALOGUE, takes_amplitudes, takes_indices
from qdp_plugins.encodings.encoding import Encoding, count_qubits, find_encoding, option_names
from qdp_plugins.encodings.rows import as_rows, check_features

__all__ = [
    "CATALOGUE",
    "Encoding",
    "as_rows",
    "check_features",
    "count_qubits",
    "find_encoding",
    "option_names",
    "takes_amplitudes",
    "takes_indices",
]
