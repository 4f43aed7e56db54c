"""QdpModule under torch's compiler and exporter, against Qiskit's Statevector."""

import numpy as np
import pytest
import torch
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.quantum_info import SparsePauliOp, Statevector
from torch.testing import assert_close

from qdp_plugins.qiskit import QdpModule
from tests.host_traffic import HostTraffic
from tests.tracing import jit_trace

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")

FEATURES = zz_feature_map(3)
CIRCUIT = FEATURES.compose(real_amplitudes(3, reps=1))
CIRCUIT.rx(FEATURES.parameters[0].sin() + 0.3, 1)
OBSERVABLES = [SparsePauliOp(["ZXI", "IYY"], [0.5, -2]), SparsePauliOp("IIZ")]


def module(observables, **options):
    torch.manual_seed(0)
    torch.compiler.reset()
    return QdpModule(CIRCUIT, FEATURES.parameters, observables=observables, dtype=torch.float64, **options)


def expected(model, x, observables):
    states = [Statevector(CIRCUIT.assign_parameters([*row, *model.weight.tolist()])) for row in x.tolist()]
    if observables is None:
        return torch.tensor(np.array([state.probabilities() for state in states]))
    return torch.tensor([[state.expectation_value(each).real for each in observables] for state in states])


def compiled(model, x):
    return torch.compile(model, backend="aot_eager", fullgraph=True)


def exported(model, x):
    return torch.export.export(model, (x,), dynamic_shapes=[{0: torch.export.Dim.AUTO}]).module()


@pytest.mark.parametrize("turned", [compiled, exported, jit_trace])
@pytest.mark.parametrize("observables", [None, OBSERVABLES])
def test_a_graph_as_the_first_call(observables, turned):
    model = module(observables)
    graph = turned(model, torch.rand(4, 3, dtype=torch.float64))
    for rows in (4, 2):
        x = torch.rand(rows, 3, dtype=torch.float64, requires_grad=True)
        assert_close(graph(x), expected(model, x, observables), check_dtype=False)
        assert_close(*(torch.autograd.grad(each(x).square().sum(), [x, *each.parameters()]) for each in (graph, model)))


@pytest.mark.parametrize("turned", [lambda model, x: model, compiled])
@pytest.mark.parametrize("observables", [None, OBSERVABLES])
def test_shots_are_drawn_anew_in_each_call(observables, turned):
    model, x = module(observables, shots=20_000), torch.rand(2, 3, dtype=torch.float64)
    graph = turned(model, x)
    first, second, third = (graph(x) for _ in range(3))
    assert not torch.equal(first, second) and not torch.equal(second, third)
    assert_close(third, expected(model, x, observables), atol=0.06, rtol=0, check_dtype=False)
    model.shots = None
    assert_close(model(x), expected(model, x, observables), check_dtype=False)


@pytest.mark.parametrize("observables", [None, OBSERVABLES])
def test_a_warm_step_needs_nothing_of_the_host(observables, monkeypatch):
    monkeypatch.setenv("QDP_BACKEND", "torch")
    model, x = module(observables, validate=False, device="meta"), torch.empty(4, 3, device="meta", requires_grad=True)
    for _ in range(2):
        model(x).sum().backward()
    with HostTraffic():
        model(x).sum().backward()
    assert model.weight.grad.is_meta
