"""`encode` and `gram` under torch's compiler, its exporters and its forward mode."""

import pytest
import torch
from torch.testing import assert_close

import qdp_plugins as qdp
from tests.tracing import jit_trace

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def rows(count):
    return torch.rand(count, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(count))


def exported(model):
    return torch.export.export(model, (rows(2),), dynamic_shapes=[{0: torch.export.Dim.AUTO}]).module()


def traced(model):
    return jit_trace(model, rows(2))


@pytest.mark.parametrize("turned", [exported, traced, lambda model: torch.compile(model, backend="aot_eager")])
@pytest.mark.parametrize(("name", "options"), [("amplitude", {}), ("zz-feature-map", {"reps": 1})])
def test_an_encoding_in_a_graph(name, options, turned):
    model, x = Calling(lambda x: qdp.encode(x, name, device="cpu", **options)), rows(5).requires_grad_()
    found = [(states := each(x), torch.autograd.grad(states.real.sum(), x)) for each in (turned(model), model)]
    assert_close(*found)
    assert_close(states.norm(dim=1), x.new_ones(5))


@pytest.mark.parametrize("name", ["amplitude", "angle", "zz-feature-map"])
def test_forward_mode_agrees_with_reverse_mode(name):
    def parts(x):
        return torch.view_as_real(qdp.encode(x, name))

    assert_close(torch.func.jacfwd(parts)(rows(2)), torch.func.jacrev(parts)(rows(2)))


def test_a_kernel_matrix_says_what_it_cannot_do():
    model = Calling(lambda x: qdp.gram(x, encoding="iqp-z"))
    for turned in (exported, traced):
        with pytest.raises(RuntimeError, match="cannot be traced or exported"):
            turned(model)
    with pytest.raises(NotImplementedError, match=r"Use torch\.func\.jacrev"):
        torch.func.jacfwd(model)(rows(2))
