"""What users hold can be shared by threads, copied, and sent to other processes."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.stress.models import MODELS, sample


@pytest.fixture
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.mark.parametrize("kind", MODELS)
def test_threads_share_a_model_from_its_first_use(backend, frequent_switches, kind):
    depth, calls = (1, 2) if backend == "triton" else (5 + MODELS.index(kind), 12)  # so that each needs a new plan
    model, samples = kind(2, depth), [sample(1 + seed % 3, 2, depth, seed) for seed in range(calls)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model, *zip(*samples)))
    torch.testing.assert_close(results, [model(*inputs) for inputs in samples])


@pytest.mark.parametrize("kind", MODELS)
def test_copies_of_a_used_model_agree_with_it(kind):
    model, inputs = kind(3, 2), sample(2, 3, 2)
    expected = model(*inputs)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        torch.testing.assert_close(twin(*inputs), expected)


def test_used_models_run_in_a_spawned_process(process):
    models, inputs = [kind(3, 2) for kind in MODELS], sample(2, 3, 2)
    expected = [model(*inputs) for model in models]
    torch.testing.assert_close([process(model, *inputs) for model in models], expected)
