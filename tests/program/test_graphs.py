"""`simulate` as one node of a traced or exported graph, and the direct way that small calls take."""

import base64
import io
import pickle
import zlib

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import qdp_plugins
from qdp_plugins.bridges.torch import spelling
from qdp_plugins.encodings import find_encoding
from qdp_plugins.layers import Word
from qdp_plugins.program import Inputs, Program
from qdp_plugins.program.measurements import Expectations, PauliSum, Probabilities, State
from qdp_plugins.program.operations import Apply, Encode
from qdp_plugins.simulation import Settings, simulate
from tests.tracing import jit_trace

Z_OF_EACH = Expectations((PauliSum((Word(0, 1),)), PauliSum((Word(0, 2),))))


class Model(torch.nn.Module):
    """Z of qubit k is cos(x_k + w_k + a), with a the scalar for qubit 0 and 0.25 for qubit 1."""

    def __init__(self, *measurements):
        super().__init__()
        inputs = Inputs()
        x, w, a, b = inputs.angles((2,)), inputs.angles((1, 2)), inputs.angle(), inputs.angle()
        gates = [Apply("ry", (k,), (angle,)) for k in range(2) for angle in (x[k], w[0, k], (a, b)[k])]
        self.program = Program(2, tuple(gates), (Z_OF_EACH, *measurements), inputs.declared())
        self.w = torch.nn.Parameter(torch.tensor([[0.3, -0.8]], dtype=torch.float64))
        self.a = torch.nn.Parameter(torch.tensor(0.6, dtype=torch.float64))

    def forward(self, x):
        return tuple(simulate(self.program, [x, self.w, self.a, 0.25]))

    def formula(self, x):
        return (x + self.w[0] + torch.stack([self.a, self.a.new_tensor(0.25)])).cos()


def rows(count):
    return torch.rand(count, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(count)).requires_grad_()


def two_derivatives(result, x, module):
    weights = dict(module.named_parameters())
    inputs = [x, weights["w"], weights["a"]]
    plain = torch.autograd.grad(result.pow(3).sum(), inputs, retain_graph=True)
    first = torch.autograd.grad(result.pow(3).sum(), inputs, create_graph=True)
    return result, plain, first, torch.autograd.grad(sum(each.square().sum() for each in first), inputs)


def exported(model):
    file = io.BytesIO()
    torch.export.save(torch.export.export(model, (rows(3),), dynamic_shapes=[{0: torch.export.Dim("rows")}]), file)
    return torch.export.load(io.BytesIO(file.getvalue())).module()


def traced(model):
    file = io.BytesIO()
    module = jit_trace(model, rows(3))
    torch.jit.save(module, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("others", [(), (Probabilities((1,)), State((1, 0)))])
@pytest.mark.parametrize("turned", [lambda model: model, exported, traced])
def test_results_and_two_derivatives_at_other_rows(turned, others):
    model, x = Model(*others), rows(5)
    graph = turned(model)
    torch.testing.assert_close(graph(x), model(x))
    torch.testing.assert_close(two_derivatives(graph(x)[0], x, graph), two_derivatives(model.formula(x), x, model))


def test_a_graph_has_one_node_that_follows_torchs_rules():
    model, x = Model(Probabilities((1,)), State((1, 0)), State((1, 0))), rows(3)
    (node,) = [node for node in make_fx(model)(x).graph.nodes if isinstance(node.target, torch._ops.OpOverload)]
    assert node.target is torch.ops.qdp.run.default
    torch.library.opcheck(node.target, (node.args[0], [x, model.w.detach().requires_grad_(), model.a.detach()]))


def test_a_fake_first_call_leaves_nothing_fake_behind():
    model, x = Model(State((0, 1))), rows(4)
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert [result.shape for result in model(torch.empty(7, 2))] == [(7, 2), (7, 4)]
    torch.testing.assert_close(two_derivatives(model(x)[0], x, model), two_derivatives(model.formula(x), x, model))


def test_a_graph_still_names_bad_rows_and_refuses_forward_mode():
    graph, x = exported(Model()), rows(3).detach()
    with pytest.raises(RuntimeError, match="no forward mode"):
        torch.func.jvp(graph, (x,), (x,))
    x[1, 0] = np.nan
    with pytest.raises(ValueError, match="row 1 has nan"):
        graph(x)


def test_each_call_names_its_rows_in_its_own_way():
    model, x = Model(), rows(3).detach()
    x[2, 0] = np.nan
    for name in ("first", "second"):
        with pytest.raises(ValueError, match=f"row 2 of the {name} has nan"):
            simulate(model.program, [x, model.w, model.a, 0.25], Settings(name_row=f"{{}} of the {name}".format))


def test_a_weight_changed_before_the_backward_pass_is_noticed():
    model = Model()
    (result,) = model(rows(2))
    model.w.detach().add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_a_saved_graph_is_refused_where_it_cannot_run(monkeypatch):
    encoding, inputs = find_encoding("zz-feature-map", 2, options={"data_map_func": lambda x: x[0] ** 2}), Inputs()
    operation = Encode(encoding, (0, 1), inputs.features(encoding))
    text = spelling.spell(Program(2, (operation,), (Z_OF_EACH,), inputs.declared()))
    assert spelling.read(text).inputs[0].encoding.derived == encoding.derived
    spelling.read.cache_clear()
    monkeypatch.setattr(spelling, "_PROCESS", "another")
    with pytest.raises(RuntimeError, match="only in the process that made it"):
        spelling.read(text)
    with pytest.raises(RuntimeError, match=r"saved with qdp_plugins 0\.0\.1"):
        spelling.read("0.0.1 " + text.partition(" ")[2])
    with pytest.raises(RuntimeError, match="no part of a circuit"):
        spelling.read(f"{qdp_plugins.__version__} {base64.b64encode(zlib.compress(pickle.dumps(print))).decode()}")
