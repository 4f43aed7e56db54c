import pickle

import numpy as np
import pytest
import torch
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.decomposition import KernelPCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import qdp_plugins as qdp
from qdp_plugins.encodings import CATALOGUE, option_names
from qdp_plugins.sklearn import QuantumKernel, kernel

FRAME, LABELS = load_iris(return_X_y=True, as_frame=True)
FRAME, LABELS = FRAME[::2] / 8, LABELS[::2].to_numpy()
X = FRAME.to_numpy()


@parametrize_with_checks([QuantumKernel(), QuantumKernel("iqp-embedding", kind="projected")])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_column_names():
    check_dataframe_column_names_consistency("QuantumKernel", QuantumKernel())
    got = QuantumKernel().set_output(transform="pandas").fit(FRAME[:3]).transform(FRAME)
    assert list(got.columns) == ["quantumkernel0", "quantumkernel1", "quantumkernel2"]
    assert got.index.equals(FRAME.index)


def test_every_option_is_a_parameter():
    assert {option for name in CATALOGUE for option in option_names(name)} <= set(QuantumKernel().get_params())


@pytest.mark.parametrize(
    ("model", "method"), [(SVC, "decision_function"), (KernelRidge, "predict"), (KernelPCA, "transform")]
)
def test_callable_and_transformer_equal_the_precomputed_matrix(monkeypatch, model, method):
    settings = {"encoding": "zz-feature-map", "reps": 1}
    extra = {"n_components": 2} if model is KernelPCA else {}
    train, test = FRAME[::2], FRAME[1::2]
    stock = model(kernel="precomputed", **extra).fit(qdp.gram(train, **settings), LABELS[::2])
    want = getattr(stock, method)(qdp.gram(test, train, **settings))

    calls = []
    monkeypatch.setattr(kernel, "gram", lambda *sides, **given: calls.append(1) or qdp.gram(*sides, **given))
    direct = model(kernel=QuantumKernel(**settings), **extra).fit(train, LABELS[::2])
    np.testing.assert_allclose(getattr(direct, method)(test), want, atol=1e-9)
    assert len(calls) == 2  # whole matrices, not pairs
    piped = make_pipeline(QuantumKernel(**settings), model(kernel="precomputed", **extra)).fit(train, LABELS[::2])
    np.testing.assert_allclose(getattr(piped, method)(test), want, atol=1e-9)


def test_grid_search_in_both_forms():
    quantum, values = QuantumKernel("z-feature-map", reps=1), [0.001, 2.0]
    direct = make_pipeline(MinMaxScaler(), SVC(kernel=quantum))
    piped = make_pipeline(MinMaxScaler(), quantum, SVC(kernel="precomputed"))
    first = GridSearchCV(direct, {"svc__kernel__alpha": values}, cv=3).fit(FRAME, LABELS)
    second = GridSearchCV(piped, {"quantumkernel__alpha": values}, cv=3).fit(FRAME, LABELS)
    scores = first.cv_results_["mean_test_score"]
    np.testing.assert_allclose(scores, second.cv_results_["mean_test_score"])
    assert scores[1] > 0.9 and scores[0] != scores[1]
    assert quantum.alpha is None


def test_a_gaussian_process_tunes_the_kernels_around_it():
    model = GaussianProcessRegressor(1.0 * QuantumKernel() + WhiteKernel()).fit(X, LABELS)
    mean, spread = model.predict(X, return_std=True)
    assert np.abs(mean - LABELS).mean() < 0.25 and (spread > 0).all()


def test_a_circuit_with_trained_weights_survives_clone_and_pickle():
    feature_map = zz_feature_map(4)
    circuit, weights = real_amplitudes(4, reps=1).compose(feature_map), torch.linspace(0, 1, 8).requires_grad_()
    settings = {"encoding": circuit, "inputs": list(feature_map.parameters), "weights": weights}
    want = qdp.gram(X[:5], X, **settings).detach().numpy()
    fitted = clone(QuantumKernel(**settings)).fit(X)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(fitted)).transform(X[:5]), want, atol=1e-14)


def test_fit_keeps_its_own_copy():
    rows = X.copy()
    fitted = QuantumKernel().fit(rows)
    rows[:] = 0
    assert np.array_equal(fitted.transform(X), qdp.gram(X, encoding="angle"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kind": "overlap"}, "fidelity, projected"),
        ({"reps": 1}, "no option 'reps'"),
        ({"num_qubits": 2}, "4 features"),
    ],
)
def test_fit_refuses_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        QuantumKernel(**settings).fit(X)


def test_a_callable_kernel_refuses_reordered_columns():
    model = SVC(kernel=QuantumKernel()).fit(FRAME, LABELS)
    with pytest.raises(ValueError, match=r"same columns|same order"):
        model.predict(FRAME[FRAME.columns[::-1]])
