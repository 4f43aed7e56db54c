"""A fitted kernel keeps its training points."""

import gc
import pickle

import numpy as np
import pytest
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from sklearn.svm import SVC

import qdp_plugins as qdp
from qdp_plugins.gram_matrices import kept, kinds
from qdp_plugins.qiskit import QdpKernel
from qdp_plugins.routes.contraction import Overlaps
from qdp_plugins.sklearn import QuantumKernel


def features(rows, width=4, seed=0):
    return np.random.default_rng(seed).uniform(0, 0.3, (rows, width))


@pytest.fixture
def encoded(monkeypatch):
    """The numbers of rows that have been turned into points."""
    counts = []

    def count(owner, name):
        original = getattr(owner, name)

        def counting(*arguments, **options):
            counts.append(len(points := original(*arguments, **options)))
            return points

        monkeypatch.setattr(owner, name, counting)

    for owner, name in ((kinds, "compute_states"), (kinds, "bloch_vectors"), (Overlaps, "points")):
        count(owner, name)
    return counts


@pytest.mark.parametrize(("width", "kind"), [(4, "fidelity"), (4, "projected"), (50, "fidelity"), (50, "projected")])
def test_predicting_encodes_only_the_new_rows(encoded, width, kind):
    options = {"encoding": "zz-feature-map", "entanglement": "linear", "kind": kind}
    train, test = features(30, width), features(1, width, seed=1)
    want = qdp.gram(test, train, **options)
    transformer = QuantumKernel(**options).fit(train)
    classifier = SVC(kernel=QuantumKernel(**options)).fit(train, np.arange(30) % 2)
    encoded.clear()
    np.testing.assert_allclose(transformer.transform(test), want, atol=1e-12)
    transformer(test)  # as a Gaussian process does for the covariance
    transformer.transform(test)
    classifier.predict(test)
    assert encoded == [1] * 4


def test_changes_are_seen():
    train, test, weights = features(9), features(2, seed=1), np.ones(4)
    ansatz, feature_map = real_amplitudes(4, reps=0), zz_feature_map(4)
    options = {"encoding": ansatz.compose(feature_map), "inputs": feature_map.parameters, "weights": weights}
    kernel = QuantumKernel(**options)

    def check(**more):
        np.testing.assert_allclose(kernel(test, train), qdp.gram(test, train, **options | more), atol=1e-12)

    check()
    train[8, 3] += 0.5
    check()
    weights[0] = 2
    check()
    options["encoding"].cx(0, 1)
    check()
    kernel.set_params(kind="projected")
    check(kind="projected")


def test_the_bound_holds_for_all_kernels_together(encoded, monkeypatch, tile_rows):
    train, test = features(20), features(1, seed=1)
    want = qdp.gram(test, train, encoding="zz-feature-map")
    monkeypatch.setattr(kept, "BYTES_KEPT", train.nbytes + 13 * 16 * 2**4)
    tile_rows(8)
    kernels = [QuantumKernel("zz-feature-map").fit(train) for _ in range(3)]
    assert list(kept._kept) == kernels[-1:]
    encoded.clear()
    np.testing.assert_allclose(kernels[-1].transform(test), want, atol=1e-12)
    assert sum(encoded) == 1 + 20 - 13
    del kernels
    gc.collect()
    assert not kept._kept


def test_pickles_hold_no_points():
    train = features(50, 10)
    assert len(pickle.dumps(QuantumKernel("zz-feature-map").fit(train))) < train.nbytes + 2000


def test_the_qiskit_kernel_keeps_points_and_follows_its_weights(encoded):
    ansatz, train, test = real_amplitudes(4, reps=0), features(12), features(1, seed=1)
    kernel = QdpKernel(feature_map=ansatz.compose(zz_feature_map(4)), training_parameters=ansatz.parameters)
    kernel.assign_training_parameters(np.ones(4))
    size = len(pickle.dumps(kernel))
    kernel.evaluate(train)
    encoded.clear()
    before = kernel.evaluate(test, train)
    assert encoded == [1] and len(pickle.dumps(kernel)) < size + 100
    kernel.assign_training_parameters(np.zeros(4))
    np.testing.assert_allclose(kernel.evaluate(test, train), qdp.gram(test, train, encoding="zz-feature-map"))
    assert not np.allclose(before, kernel.evaluate(test, train))
