"""Bad input, known traps, large requests, and the device as an object."""

import copy
import pickle
import re
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pennylane as qml
import pytest
import torch
from pennylane.devices.tests import get_device_tests
from pennylane.exceptions import DeviceError, WireError

from qdp_plugins.pennylane import QdpEmbedding
from qdp_plugins.pennylane.device import _warn_of_no_gpu
from qdp_plugins.runtime import memory
from qdp_plugins.simulation import as_circuit
from tests.pennylane.comparing import assert_same, job_of, ours, torch_gradients


def run(*operations, measure=qml.state, wires=None, shots=None, **options):
    tape = qml.tape.QuantumScript(operations, [measure()], shots)
    return qml.execute([tape], qml.device("qdp.gpu", wires=wires, **options), diff_method="best")[0]


def z():
    return qml.expval(qml.Z(0))


@pytest.mark.parametrize(("shots", "least"), [(None, 410), (20000, 380)])
def test_pennylanes_own_device_suite(shots, least, tmp_path):
    command = [sys.executable, "-m", "pytest", str(get_device_tests()), "-q", "-p", "no:cacheprovider"]
    options = ["--no-flaky-report", "--device", "qdp.gpu", "--shots", str(shots)]
    finished = subprocess.run([*command, *options], capture_output=True, text=True, cwd=tmp_path)
    assert finished.returncode == 0, finished.stdout[-4000:]
    assert int(re.findall(r"(\d+) passed", finished.stdout)[-1]) >= least


def test_a_batch_of_amplitudes_trains():
    w = torch.tensor(0.3, dtype=torch.float64, requires_grad=True)
    result = run(qml.AmplitudeEmbedding([[3, 4], [1, 0]], 0, normalize=True), qml.RY(w, 0), measure=z)
    assert_same((result, torch.autograd.grad(result.sum(), w)), (np.array([-0.551194, 0.955336]), -1.129898), 1e-6)


def test_a_batch_of_one_keeps_its_axis():
    assert_same(run(qml.AngleEmbedding([[0.5]], [0]), measure=z), np.array([0.877583]), 1e-6)


def test_an_empty_batch_gives_empty_results():
    embedding = qml.AngleEmbedding(np.zeros((0, 2)), [0, 1])
    assert [run(embedding, measure=measure).shape for measure in (z, qml.state, qml.probs)] == [(0,), (0, 4), (0, 4)]


def test_probabilities_follow_the_order_of_their_wires():
    result = run(qml.RY(np.pi / 3, 0), qml.X(2), measure=lambda: qml.probs([2, 0]))
    assert_same(result, np.array([0, 0, 0.75, 0.25]))


def test_results_stay_on_the_inputs_device(device):
    padded = run(qml.AmplitudeEmbedding(torch.tensor([1.0, 2, 2], device=device), [0, 1], pad_with=4))
    turned = run(qml.H(0), qml.ctrl(qml.RY(torch.tensor(0.6, device=device), 1), 0))
    assert padded.device == turned.device == device
    assert_same((padded, turned), (np.array([0.2, 0.4, 0.4, 0.8]), np.array([0.707107, 0, 0.675525, 0.208964])), 1e-6)


def with_bad_row(value):
    x = np.ones((4, 2))
    x[2:, 1] = value
    return x


BAD_ROWS = {
    "angles": lambda x: [qml.AngleEmbedding(x, [0, 1])],
    "a wire that is not measured": lambda x: [qml.H(0), qml.RZ(x[:, 1], 1)],
    "iqp": lambda x: [qml.IQPEmbedding(x, [0, 1])],
    "state": lambda x: [qml.StatePrep(x, 0)],
    "amplitudes": lambda x: [qml.AmplitudeEmbedding(x, 0, normalize=True)],
    "late amplitudes": lambda x: [qml.H(0), QdpEmbedding(x, 0, "amplitude")],
    "ours": lambda x: [QdpEmbedding(x, [0, 1], "zz-feature-map")],
    "before postselection": lambda x: [qml.AngleEmbedding(x, [0, 1]), qml.Projector([0], 1)],
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", BAD_ROWS)
def test_bad_rows_are_named(name, value):
    for settings in ({"measure": z}, {}, {"measure": z, "shots": 5}):
        with pytest.raises(ValueError, match=r"must be finite.*row 2"):
            run(*BAD_ROWS[name](with_bad_row(value)), **settings)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "load",
    [
        lambda x: qml.AmplitudeEmbedding(x, 0, normalize=True),
        lambda x: qml.StatePrep(x, 0),
        lambda x: QdpEmbedding(x, 0, "amplitude"),
    ],
)
def test_a_zero_row_is_named(load):
    with pytest.raises(ValueError, match=r"row 1 .*zero"):
        run(load(np.array([[0.6, 0.8], [0, 0]])), measure=z)


def test_without_validation_only_the_bad_rows_are_nan():
    result = run(qml.AngleEmbedding(with_bad_row(np.nan), [0, 1]), measure=z, validate=False)
    assert np.isnan(result).tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: run(qml.RX(np.nan, 0)), ValueError, "must be finite"),
        (lambda: run(qml.RX(1j, 0)), ValueError, "must be real"),
        (lambda: run(qml.IQPEmbedding(np.full(2, 1e200), [0, 1])), ValueError, "Rescale"),
        (lambda: run(qml.adjoint(qml.BitFlip(0.1, 0))), DeviceError, "BitFlip"),
        (lambda: run(qml.TShift(0)), DeviceError, "TShift"),
        (lambda: run(measure=lambda: qml.expval(qml.GellMann(0))), DeviceError, "GellMann"),
        (lambda: run(measure=lambda: qml.expval(qml.GellMann(0)), shots=5), DeviceError, "GellMann"),
        (lambda: run(qml.H(0), measure=qml.sample), DeviceError, "sample"),
        (lambda: run(qml.H(0), shots=5), DeviceError, "state"),
        (lambda: run(measure=lambda: qml.expval(qml.QuadX(0))), DeviceError, "QuadX"),
        (lambda: run(qml.H("x"), wires=2), WireError, "not found on the device"),
        (lambda: run(qml.H(1), measure=z, wires=[1]), WireError, "not found on the device"),
        (lambda: run(qml.RX(np.ones(2), 0), qml.RX(np.ones(3), 0)), ValueError, "batch sizes .* do not match"),
        (lambda: run(qml.RX(np.ones(1), 0), qml.BasicEntanglerLayers(np.ones((3, 1, 1)), [0])), ValueError, "batch"),
        (lambda: run(qml.RX(np.ones((2, 2)), 0)), ValueError, "dimensions"),
        (lambda: run(qml.H(0), wires=38), MemoryError, "GiB"),
        (lambda: run(qml.H(0), wires=2000), MemoryError, "GiB"),
        (lambda: run(measure=lambda: qml.density_matrix(range(20))), MemoryError, "GiB"),
        (lambda: run(qml.H(0), measure=qml.sample, shots=10**13), MemoryError, "GiB"),
        (lambda: run(c_dtype="float32"), ValueError, "complex64"),
        (lambda: run(torch_device="cuda:99"), ValueError, "cuda:99"),
    ],
)
def test_bad_requests(call, error, message):
    with pytest.raises(error, match=message):
        call()


def model(x, w):
    qml.AngleEmbedding(x, range(5))
    qml.StronglyEntanglingLayers(w, range(5))
    return qml.expval(qml.Z(0)), qml.expval(w[0, 0, 0] * qml.X(1)), qml.probs([2])


def test_a_batch_that_does_not_fit_runs_in_chunks(monkeypatch, rng):
    x, w = rng.normal(size=(40, 5)), rng.normal(size=(1, 5, 3))
    circuit = ours(model)
    want = torch_gradients(circuit, x, w)
    monkeypatch.setattr(memory, "SMALL", 0)
    monkeypatch.setattr(memory, "available", lambda device: 40 * 32 * 16 * 3)
    monkeypatch.setattr(memory, "_capacity", lambda device: 0)
    assert_same(torch_gradients(circuit, x, w), want)
    assert_same(qml.set_shots(circuit, 1)(x, w)[2].sum(1), np.ones(40))


def test_tensors_reach_the_core_uncopied_and_plans_outlive_batch_sizes():
    def bound(rows):
        x, w = torch.rand(rows, 5), torch.rand(2, 5, 3)
        job = job_of(*qml.tape.make_qscript(model)(x, w).operations, qml.AngleEmbedding(x, range(5)))
        circuit = as_circuit(job.program, job.values, rows, x.device)
        assert (circuit.per_row.data_ptr(), circuit.shared.data_ptr()) == (x.data_ptr(), w.data_ptr())
        return circuit.plan

    assert bound(3) is bound(8)


def test_gates_written_by_hand_reach_the_templates_plan(rng):
    template = qml.StronglyEntanglingLayers(rng.normal(size=(3, 4, 3)), range(4))
    jobs = job_of(template), job_of(*template.decomposition())
    plans = [as_circuit(job.program, job.values, 1, torch.device("cpu")).plan for job in jobs]
    assert plans[0].steps == plans[1].steps


@pytest.mark.parametrize("shots", [None, 4000])
def test_hundreds_of_wires(shots, rng):
    count, x = 300, rng.normal(size=(2, 300))
    total = qml.dot(np.full(count, 0.01), list(map(qml.Z, range(count)))) + qml.I(range(count))

    def circuit():
        qml.AngleEmbedding(x, range(count), "Y")
        for wire in range(0, count, 2):
            qml.CNOT([wire, wire + 1])
        qml.BitFlip(0.1, 7)
        return qml.expval(total), qml.probs([count - 2])

    means = np.cos(x)
    means[:, 1::2] *= means[:, ::2]
    means[:, 7] *= 0.8
    want = 1 + 0.01 * means.sum(1), np.stack([1 + means[:, -2], 1 - means[:, -2]], 1) / 2
    assert_same(ours(circuit, count, {"seed": 0}, shots=shots)(), want, 0.03 if shots else 1e-10)


def test_a_long_circuit():
    assert_same(run(*[qml.RX(1e-4, 0), qml.CZ([0, 1])] * 3000, measure=z), np.cos(0.3))


def test_the_device_survives_copies_and_threads(rng):
    x, w = rng.normal(size=(8, 2, 5)), rng.normal(size=(1, 5, 3))
    circuit = ours(model, 5, {"seed": 1})
    want = [circuit(rows, w) for rows in x]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(lambda rows: circuit(rows, w), x)), want)
    devices = [pickle.loads(pickle.dumps(circuit.device)), copy.deepcopy(circuit.device)]
    assert_same(*(qml.set_shots(qml.QNode(model, device), 10)(x[0], w) for device in devices))


def test_the_cpu_warning_comes_once(recwarn):
    warnings.simplefilter("always")
    _warn_of_no_gpu.cache_clear()
    qml.device("qdp.gpu", torch_device="cpu")
    assert not recwarn
    qml.device("qdp.gpu"), qml.device("qdp.gpu")
    assert len(recwarn) == (0 if torch.cuda.is_available() else 1)


def test_catalyst_is_told_what_to_use():
    with pytest.raises(DeviceError, match=r"qml.qjit. Use jax.jit"):
        hasattr(qml.device("qdp.gpu"), "qjit_capabilities")  # its first question


def test_pennylanes_own_device_is_left_as_it_was():
    assert len(qml.devices.DefaultQubit._applied_modifiers) == 2
    with pytest.raises(NotImplementedError):
        qml.device("qdp.gpu").compute_derivatives(qml.tape.QuantumScript([qml.RX(0.1, 0)], [z()]))


def test_shots_never_pass_for_a_differentiable_result():
    tapes = [qml.tape.QuantumScript([qml.RX(0.1, 0)], [z()], shots) for shots in (None, 10)]
    with pytest.raises(DeviceError, match="through shots"):
        qml.execute(tapes, qml.device("qdp.gpu"), diff_method="best")
