"""What an earlier release saved still opens, and what this one saves names only public classes."""

import io
import pickle
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from qdp_plugins.qiskit import QdpStatePrep, statevector
from tests.stored.samples import ROW, SAMPLES

OLD = Path(__file__).parent / "0.1.0"
RESULT_CLASSES = {"_Registers", "_Result", "Distribution"}  # a sampler's results are made of these
PUBLIC = {"Comparison", "QuantumKernel", "Report", "StateLoader", *RESULT_CLASSES}


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("qdp_plugins") or name.startswith("Qdp") or name in PUBLIC, name
        return super().find_class(module, name)


@pytest.mark.parametrize("name", SAMPLES)
def test_old_pickles_give_their_old_results_and_are_saved_anew_without_internals(name):
    items, results = pickle.loads((OLD / f"{name}.pkl").read_bytes())
    make, use = SAMPLES[name]
    saved_again, saved_fresh = (PublicOnly(io.BytesIO(pickle.dumps(some))).load() for some in (items, make()))
    for some in (items, saved_again, saved_fresh):
        for item, result in zip(some, results, strict=True):
            np.testing.assert_allclose(use(item), result, atol=1e-5 if name == "tools" else 1e-12)


def test_gates_keep_their_names_labels_and_options():
    old, fresh = pickle.loads((OLD / "gates.pkl").read_bytes())[0], SAMPLES["gates"][0]()
    assert old[:9] == fresh[:9]
    assert [(gate.name, gate.label) for gate in old[:6]] == [(gate.name, gate.label) for gate in fresh[:6]]


@pytest.mark.parametrize("name", ["modules", "embeddings"])
def test_old_pickles_open_in_a_process_that_has_imported_nothing(name):
    code = "import pickle, sys; pickle.load(open(sys.argv[1], 'rb'))"
    subprocess.run([sys.executable, "-c", code, OLD / f"{name}.pkl"], check=True, cwd=OLD.parents[2])


def test_a_saved_gate_does_not_ask_its_entanglement_function_again():
    calls = count()
    gate = QdpStatePrep(ROW, "zz-feature-map", entanglement=lambda rep: {2: [(2, next(calls) // 4 % 2)]})
    np.testing.assert_array_equal(statevector(pickle.loads(pickle.dumps(gate))).data, statevector(gate).data)
