"""Compares states with what PennyLane's and Qiskit's own simulators make of the same features."""

from qdp_plugins.api.crosscheck.checks import check_catalogue, crosscheck
from qdp_plugins.api.crosscheck.report import Comparison, Report

__all__ = ["Comparison", "Report", "check_catalogue", "crosscheck"]
