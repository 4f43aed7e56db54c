"""`encode` gives the same states whatever the process has set or done before, and leaves it as it was."""

import copy
import gc
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import qdp_plugins as qdp
from qdp_plugins.caches import PLANS_KEPT, empty_caches
from qdp_plugins.encodings import encoding, find_encoding
from tests.encodings.samples import NAMES, distance, sample

CASES = [
    *((name, {}) for name in NAMES),
    ("pauli-feature-map", {"paulis": ["Y", "XZZ"], "entanglement": "linear", "reps": 1}),
    ("zz-feature-map", {"data_map_func": lambda x: 2 * np.sin(x[0]) if len(x) == 1 else 0.5}),
]


@pytest.fixture
def cold():
    """Tables are built on first use, so that is where a device can be forgotten."""
    empty_caches()
    encoding._recent.cache_clear()


def states_and_gradient(x, name, **options):
    x = x.clone().requires_grad_(name != "basis")
    states = qdp.encode(x, name, **options)
    return [states, *(torch.autograd.grad(states.real.sum(), x) if x.requires_grad else [])]


@pytest.mark.parametrize(("name", "options"), CASES)
def test_nothing_stays_on_the_cpu_or_is_read_back(cold, monkeypatch, name, options):
    monkeypatch.setenv("QDP_BACKEND", "torch")
    x = torch.from_numpy(sample(name, 6))
    assert qdp.encode(x, name, device="meta", validate=False, **options).is_meta
    results = states_and_gradient(x.to("meta"), name, device="meta", validate=False, **options)
    assert all(result.is_meta for result in results)
    assert results[0].shape == (2, 64)


@pytest.mark.parametrize(("name", "options"), CASES)
def test_no_tensor_is_made_on_the_default_device(backend, small_tiles, cold, name, options):
    x = torch.from_numpy(sample(name, 6, rows=1))
    with torch.device("meta"):
        results = states_and_gradient(x, name, **options)
        from_list = qdp.encode(x.tolist(), name, **options)
    torch.testing.assert_close([*results, from_list], [*states_and_gradient(x, name, **options), results[0]])


@pytest.mark.parametrize(("name", "options"), CASES)
def test_reduced_precision_settings_change_nothing(cold, device, name, options):
    x = torch.from_numpy(sample(name, 9, rows=32)).float().to(device)
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device.type, torch.bfloat16):
            states, *gradient = states_and_gradient(x, name, **options)
            assert torch.is_autocast_enabled(device.type)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision(before)
    expected, *expected_gradient = states_and_gradient(x, name, **options)
    assert states.dtype is torch.complex64
    assert distance(states, expected) < 2e-6
    torch.testing.assert_close(gradient, expected_gradient, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(("name", "options"), CASES)
def test_a_first_call_in_inference_mode_does_not_spoil_training(cold, name, options):
    x = torch.from_numpy(sample(name))
    with torch.inference_mode():
        first = qdp.encode(x, name, **options)
    assert distance(states_and_gradient(x, name, **options)[0], first) == 0


def test_importing_the_package_loads_nothing_heavy_and_encode_loads_no_framework():
    script = (
        "import sys, qdp_plugins as qdp\n"
        "heavy = {'torch', 'triton', 'pennylane', 'qiskit', 'jax', 'pandas', 'sklearn', 'pyarrow'}\n"
        "print(sorted(heavy & set(sys.modules)))\n"
        "qdp.encode([0.5], 'angle')\n"
        "print(sorted(heavy & set(sys.modules) - {'triton'}))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert result.stdout.split() == ["[]", "['torch']"], result.stderr


def test_caches_stay_bounded(cold):
    for k in range(PLANS_KEPT + 20):
        assert find_encoding("z-feature-map", 1, options={"alpha": k / 7}).plan.num_qubits == 1
    assert encoding._cached.cache_info().currsize == encoding._planned.cache_info().currsize == PLANS_KEPT


def test_new_data_and_new_lambdas_need_no_new_plan(cold):
    for k in range(3):
        x = sample("angle", rows=k + 1, seed=k)
        states = qdp.encode(x, "z-feature-map", data_map_func=lambda x, k=k: k * x[0])
        assert distance(states, qdp.encode(k * x, "z-feature-map")) < 1e-12
    assert encoding._planned.cache_info().misses == 2


def test_old_functions_and_what_they_hold_are_let_go():
    held = weakref.WeakSet()
    for _ in range(3 * encoding.FUNCTIONS_KEPT):
        held.add(scale := torch.ones(()))
        qdp.encode([1.0], "z-feature-map", data_map_func=lambda x, scale=scale: x[0] * scale)
    gc.collect()
    assert len(held) <= encoding.FUNCTIONS_KEPT


def test_options_that_change_in_place_are_read_afresh():
    x, pairs = sample("angle"), [[0, 1]]
    requests = [
        ("iqp-embedding", {"pattern": pairs}),
        ("zz-feature-map", {"entanglement": {2: pairs}}),
        ("zz-feature-map", {"entanglement": lambda rep: pairs}),
    ]
    for pairs[0][1] in (1, 2):
        for name, options in requests:
            assert qdp.crosscheck(x, name, **options).ok


@pytest.mark.parametrize(("good", "bad"), [({"reps": 1}, {"reps": True}), ({"reps": 2}, {"reps": 2.0})])
def test_a_cached_entry_does_not_excuse_an_equal_but_bad_option(good, bad):
    qdp.encode([1.0], "z-feature-map", **good)
    with pytest.raises(ValueError, match="whole number"):
        qdp.encode([1.0], "z-feature-map", **bad)


def test_threads_share_the_caches(cold):
    requests = [(sample(name, 4, seed=seed), name) for name in NAMES for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda request: qdp.encode(*request), requests))
    assert all(distance(states, qdp.encode(*request)) < 1e-12 for states, request in zip(results, requests))


def test_an_encoding_survives_pickling_and_copying():
    x = torch.from_numpy(sample("angle"))
    original = find_encoding("pauli-feature-map", 3, options={"paulis": ["XYZ"]})
    qdp.encode(x, "pauli-feature-map", paulis=["XYZ"])
    for twin in (pickle.loads(pickle.dumps(original)), copy.deepcopy(original)):
        assert twin.plan.steps == original.plan.steps
        assert torch.equal(twin.data(x), original.data(x))
