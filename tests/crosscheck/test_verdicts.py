"""The cross-check passes what is right, and nothing else."""

import ast
import copy
import pickle
import sys
from pathlib import Path

import numpy as np
import pennylane as qml
import pytest
import torch
from qiskit.circuit.library import zz_feature_map
from qiskit.quantum_info import Statevector

import qdp_plugins as qdp
from qdp_plugins.api import crosscheck as package
from qdp_plugins.api.crosscheck import Report, check_catalogue, checks
from qdp_plugins.caches import empty_caches
from qdp_plugins.encodings import CATALOGUE
from qdp_plugins.runtime import memory
from tests.encodings.samples import NAMES, sample

X = sample("angle", rows=3)


def test_the_catalogue_passes_on_every_backend_that_can_run(backend, monkeypatch):
    monkeypatch.setattr(checks, "BACKENDS", (backend,))
    report = check_catalogue()
    assert report.ok, report
    assert 0 < report.max_error < 2e-6
    assert {(c.encoding, c.framework, c.backend, c.precision) for c in report.comparisons} == {
        (name, framework, backend, precision)
        for name in NAMES
        for framework in ("pennylane", "qiskit")
        for precision in ("complex64", "complex128")
    }


@pytest.fixture
def swapped_phase(monkeypatch):
    """A catalogue with a fault in it."""
    monkeypatch.setitem(CATALOGUE, "phase", CATALOGUE["phase"]._replace(bit_order="big"))
    empty_caches()
    yield
    empty_caches()


def test_a_fault_of_ours_is_found_and_named(swapped_phase, monkeypatch):
    monkeypatch.setattr(checks, "BACKENDS", ("torch",))
    report = check_catalogue()
    assert not report.ok
    assert {(c.encoding, c.backend, c.causes) for c in report.comparisons if not c.ok} == {
        ("phase", "torch", ("bit order",))
    }
    assert not qdp.crosscheck(X, "phase").ok


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("dtype", "bound"), [(torch.complex64, 2e-6), (torch.complex128, 1e-12)])
def test_one_amplitude_just_past_the_bound_fails(name, dtype, bound):
    x = sample(name, rows=3)
    states = qdp.encode(x, name, dtype=dtype)
    assert qdp.crosscheck(x, name, states=states).ok
    states[1, 5] += 2 * bound
    report = qdp.crosscheck(x, name, states=states)
    assert not report.ok and not report
    assert [comparison.bad_rows.tolist() for comparison in report.comparisons] == [[1], [1]]
    assert report.max_error == pytest.approx(2 * bound, rel=0.2)


def test_the_bound_is_the_documented_one():
    for comparison in qdp.crosscheck([[1e6, -2e6], [0, 0]], "angle").comparisons:
        assert comparison.bounds == pytest.approx([1e-12 + 1e-15 * 6e6, 1e-12], rel=1e-9, abs=0)


def test_only_deep_circuits_may_round_in_proportion():
    x = sample("angle", 10, rows=1).astype(np.float32)
    deep = qdp.crosscheck(x, "iqp-embedding", n_repeats=32, pattern=[(0, 1)])
    wide = qdp.crosscheck(x, "zz-feature-map")
    assert deep.ok and wide.ok
    bounds = [comparison.bounds[0] for comparison in deep.comparisons + wide.comparisons]
    assert bounds == pytest.approx([8e-6, 8e-6, 2e-6, 2e-6], rel=1e-3)


def test_dtype_holds_given_states_to_another_precision():
    single = qdp.encode(X, "angle", dtype="complex64")
    assert qdp.crosscheck(X, "angle", states=single.to(torch.complex128), dtype="complex64").ok
    assert not qdp.crosscheck(X, "angle", states=single, dtype="complex128").ok


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_state_fails(value):
    states = qdp.encode(X, "angle")
    states[2, 0] = value
    report = qdp.crosscheck(X, "angle", states=states)
    assert (report.ok, report.max_error, report.causes) == (False, np.inf, ("NaN or infinity",))


@pytest.mark.parametrize("shape", [(8,), (1, 8), (0, 8), (8, 3), (3, 4), (3, 1), (3, 8, 1), ()])
def test_a_wrong_shape_fails_although_it_may_broadcast(shape):
    report = qdp.crosscheck(np.zeros((3, 3)), "phase", states=np.full(shape, 8**-0.5))
    assert (report.ok, report.max_error) == (False, np.inf)
    assert f"shape {list(shape)} in place of [3, 8]" in str(report)


def test_states_from_the_frameworks_are_taken_as_they_come():
    vectors = [Statevector(zz_feature_map(3).assign_parameters(row)) for row in X]
    assert qdp.crosscheck(X, "zz-feature-map", states=vectors).ok
    assert qdp.crosscheck(X[0], "zz-feature-map", states=vectors[0]).ok
    assert qdp.crosscheck([3, 4], "amplitude", states=[0.6, 0.8]).ok

    @qml.qnode(qml.device("default.qubit"))
    def circuit(x):
        qml.IQPEmbedding(x, range(3))
        return qml.state()

    x = torch.from_numpy(X).requires_grad_()
    assert qdp.crosscheck(x, "iqp-embedding", states=circuit(x)).ok


def test_nothing_passes_for_want_of_evidence():
    with pytest.raises(ValueError, match="at least one row"):
        qdp.crosscheck(X[:0], "angle")
    with pytest.raises(ValueError, match="row 0 has nan"):
        qdp.crosscheck([np.nan], "angle", states=[1, 0], validate=False)
    assert not Report(()).ok
    report = qdp.crosscheck([1e16], "angle", states=[0, 0])
    assert not report.ok and "UNDECIDED" in str(report)


@pytest.mark.parametrize(("missing", "present"), [("qiskit", "pennylane"), ("pennylane", "qiskit")])
def test_one_framework_is_enough(monkeypatch, missing, present):
    monkeypatch.setitem(sys.modules, missing, None)
    monkeypatch.setattr(checks, "BACKENDS", ("torch",))
    report = check_catalogue()
    assert report.ok and {comparison.framework for comparison in report.comparisons} == {present}


def test_with_no_framework_one_line_says_what_to_install(monkeypatch):
    for name in ("pennylane", "qiskit"):
        monkeypatch.setitem(sys.modules, name, None)
    for check in (check_catalogue, lambda: qdp.crosscheck(X, "angle")):
        with pytest.raises(ModuleNotFoundError, match=r'^[^\n]*pip install "qdp-plugins\[pennylane,qiskit\]"$'):
            check()


def test_a_reference_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "fits", lambda size, device: size < 90 << 10)
    with pytest.raises(ValueError, match="A reference simulation of 10 qubits needs"):
        qdp.crosscheck(np.ones(10, np.float32), "angle")


def test_the_table():
    states = qdp.encode(X, "angle")
    states[1] *= -1
    heading, first, second, summary = str(qdp.crosscheck(X, "angle", states=states)).splitlines()
    assert heading.split() == ["encoding", "qubits", "framework", "backend", "precision", "error", "bound", "result"]
    assert first.split()[:7] == ["angle", "3", "pennylane", "given", "complex128", "2.0e+00", "1.0e-12"]
    assert second[heading.index("result") :] == "MISMATCH in 1 of 3 rows (worst: row 1). Likely cause: global phase"
    assert summary == "0 of 2 comparisons passed."


def test_a_report_survives_pickling_and_copying():
    report = qdp.crosscheck(X, "angle")
    assert str(pickle.loads(pickle.dumps(report))) == str(copy.deepcopy(report)) == str(report)


def test_the_caller_s_data_generator_and_queue_are_left_alone():
    x, states = X.copy(), 2 * qdp.encode(X, "amplitude").cpu().numpy().conj()
    before, generator = states.copy(), pickle.dumps(np.random.get_state())
    with qml.queuing.AnnotatedQueue() as queue:
        assert not qdp.crosscheck(x, "amplitude", states=states).ok
    assert np.array_equal(x, X) and np.array_equal(states, before)
    assert not queue.queue and pickle.dumps(np.random.get_state()) == generator


@pytest.mark.parametrize("module", ["recipes", "references", "on_pennylane", "on_qiskit"])
def test_the_references_borrow_no_formula_from_the_product(module):
    tree = ast.parse(Path(package.__file__).with_name(f"{module}.py").read_text())
    ours = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and "qdp" in node.module}
    assert {name for name in ours if not name.startswith(package.__name__)} <= {
        "qdp_plugins.runtime.arrays",
        "qdp_plugins.extras",
    }
