"""QdpKernel against the stock kernels."""

import copy
import pickle

import numpy as np
import pytest
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.circuit.library import ZZFeatureMap, zz_feature_map
from qiskit.quantum_info import Statevector
from qiskit_machine_learning import QiskitMachineLearningError
from qiskit_machine_learning.algorithms import QSVC, QSVR, PegasosQSVC
from qiskit_machine_learning.kernels import FidelityStatevectorKernel, TrainableFidelityStatevectorKernel
from qiskit_machine_learning.kernels.algorithms import QuantumKernelTrainer
from qiskit_machine_learning.optimizers import COBYLA
from qiskit_machine_learning.utils import algorithm_globals
from sklearn.base import clone

from qdp_plugins.qiskit import QdpKernel

X = np.random.default_rng(0).uniform(0, 1, (14, 2))
LABELS = (X[:, 0] > X[:, 1]).astype(int)


def trainable():
    """The training parameters are listed out of the circuit's order, and sort on both sides of the features."""
    first, last, circuit = ParameterVector("a", 1), ParameterVector("z", 2), QuantumCircuit(2)
    circuit.ry(last[0], 0)
    circuit.ry(last[1] * first[0], 1)
    return {"feature_map": circuit.compose(zz_feature_map(2)), "training_parameters": [last[1], first[0], last[0]]}


@pytest.mark.parametrize(
    "sides", [(X,), (X, X.copy()), (X[:3], X[3:]), (X[0], X), (X[0], X[1]), (X[0], X[:0]), (X.tolist(), [[1, 2]])]
)
def test_evaluate(sides):
    ours, stock = (kind(feature_map=zz_feature_map(2)) for kind in (QdpKernel, FidelityStatevectorKernel))
    assert isinstance(ours, FidelityStatevectorKernel) and ours.num_features == 2
    np.testing.assert_allclose(ours.evaluate(*sides), stock.evaluate(*sides), rtol=0, atol=1e-12, strict=True)


def test_single_precision_on_each_backend(backend):
    want = FidelityStatevectorKernel(feature_map=zz_feature_map(2)).evaluate(X[:4])
    got = QdpKernel(feature_map=zz_feature_map(2), dtype="complex64").evaluate(X[:4])
    np.testing.assert_allclose(got, want, rtol=0, atol=4e-6, strict=True)


@pytest.mark.parametrize(
    ("model", "method"),
    [(QSVC, "decision_function"), (QSVR, "predict"), (lambda **kernel: PegasosQSVC(**kernel, num_steps=20), "predict")],
)
def test_models(model, method):
    results = []
    for kind in QdpKernel, FidelityStatevectorKernel:
        algorithm_globals.random_seed = 1
        fitted = model(quantum_kernel=kind(feature_map=zz_feature_map(2))).fit(X[:10], LABELS[:10])
        results.append(getattr(fitted, method)(X[8:]))
    np.testing.assert_allclose(*results, atol=1e-6)


def test_the_trainer():
    arguments, results = trainable(), []
    for kind in QdpKernel, TrainableFidelityStatevectorKernel:
        trainer = QuantumKernelTrainer(kind(**arguments), optimizer=COBYLA(maxiter=8), initial_point=[0.3, 0.9, 1.4])
        results.append(trainer.fit(X, LABELS))
    ours, stock = results
    np.testing.assert_allclose(ours.optimal_point, stock.optimal_point, atol=1e-5)
    stock.quantum_kernel.assign_training_parameters(ours.optimal_point)
    np.testing.assert_allclose(ours.quantum_kernel.evaluate(X[:3], X), stock.quantum_kernel.evaluate(X[:3], X))


def test_copies():
    kernel = QdpKernel(**trainable())
    kernel.assign_training_parameters([0.1, 0.2, 0.3])
    want = kernel.evaluate(X)
    for other in copy.deepcopy(kernel), pickle.loads(pickle.dumps(kernel)), clone(QSVC(quantum_kernel=kernel)).kernel:
        assert np.array_equal(getattr(other, "evaluate", other)(X), want)


@pytest.mark.parametrize("enforce_psd", [True, False])
def test_shots(enforce_psd):
    algorithm_globals.random_seed = 2
    exact = QdpKernel(feature_map=zz_feature_map(2)).evaluate(X)
    kernel = QdpKernel(feature_map=zz_feature_map(2), shots=400, enforce_psd=enforce_psd)
    noisy, counts = kernel.evaluate(X), 400 * kernel.evaluate(X[:2], X)
    assert np.array_equal(noisy, noisy.T) and 0.01 < np.abs(noisy - exact).max() < 0.12
    assert (np.linalg.eigvalsh(noisy).min() > -1e-12) == enforce_psd
    np.testing.assert_allclose(counts, counts.round(), atol=1e-9)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_resizable_feature_map_follows_the_data():
    x = np.random.default_rng(1).uniform(0, 1, (3, 4))
    want = FidelityStatevectorKernel(feature_map=zz_feature_map(4)).evaluate(x)
    np.testing.assert_allclose(QdpKernel(feature_map=ZZFeatureMap(2)).evaluate(x), want, rtol=0, atol=1e-12)


def test_a_statevector_type_of_the_users_is_obeyed():
    class Constant(Statevector):
        def __init__(self, circuit):
            super().__init__([1, 0, 0, 0])

    assert (QdpKernel(feature_map=zz_feature_map(2), statevector_type=Constant).evaluate(X) == 1).all()


def test_bad_input():
    kernel = QdpKernel(feature_map=zz_feature_map(2))
    with pytest.raises(ValueError, match="finite, but row 1"):
        kernel.evaluate(X, [[0, 0], [np.inf, 0]])
    with pytest.raises(ValueError, match="incompatible dimensions"):
        kernel.evaluate(np.ones((2, 3)))
    with pytest.raises(ValueError, match="shots"):
        QdpKernel(feature_map=zz_feature_map(2), shots=0)
    with pytest.raises(QiskitMachineLearningError, match="not been bound"):
        QdpKernel(**trainable()).evaluate(X)
