"""What torch is doing around a call: transforming, tracing or compiling it.

torch has no public way to ask most of this. Every use of its private names is here, so a new release breaks one file.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import reduce, wraps
from operator import or_
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_TRACERS = torch._C._TorchDispatchModeKey.FAKE, torch._C._TorchDispatchModeKey.PROXY


def _keys(*names: str) -> torch.DispatchKeySet:
    return reduce(or_, [torch.DispatchKeySet(getattr(torch.DispatchKey, name)) for name in names])


_LAZY = _keys("Conjugate", "Negative", "ZeroTensor")
_PASSED = _LAZY | _keys("ADInplaceOrView", "AutogradFunctionality", "AutogradOther", "AutogradNestedTensor")


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def in_transform() -> bool:
    """Whether torch.func or forward-mode differentiation is watching."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def in_graph() -> bool:
    """Whether torch.export, torch.jit.trace, a compiler or a fake mode is turning this call into a graph."""
    if torch._C._len_torch_dispatch_stack() and any(map(torch._C._get_dispatch_mode, _TRACERS)):
        return True
    return torch._C._is_tracing()


def in_checkpoint() -> bool:
    """Or under any other hooks on saved tensors. The call may then be repeated, and must save the same tensors."""
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


def refuse_graph(what: str) -> None:
    """For work that a tracer cannot see, and would replace by the result that it had this once."""
    if in_graph():
        raise RuntimeError(f"{what} cannot be traced or exported. Call the model itself, or use torch.compile.")


def is_vectorised(tensor: Tensor | None) -> bool:
    """Whether it comes from `jacobian(vectorize=True)`, whose batching no custom Function can join."""
    return tensor is not None and torch._C._functorch.is_legacy_batchedtensor(tensor)


def alive(tensor: Any) -> Any:
    """A saved tensor without the wrappers of torch.func transforms that have returned since."""
    while tensor is not None and (inner := torch._C._functorch.unwrap_if_dead(tensor)) is not tensor:
        tensor = inner
    return tensor


def is_forked_from_cuda() -> bool:
    return torch.cuda._is_in_bad_fork()


def on_default_stream(device: torch.device) -> bool:
    return not torch._C._cuda_getCurrentRawStream(device.index)


@contextmanager
def untraced() -> Iterator[None]:
    """Tensors made here are plain ones, whatever inference mode, tracer or torch.func transform the call is in."""
    with ExitStack() as stack, torch.inference_mode(False), torch._C._DisableFuncTorch(), _disable_current_modes():
        if trace := torch._C._get_tracing_state():
            set_trace = torch._C._set_tracing_state  # type: ignore[attr-defined]
            set_trace(None)
            stack.callback(set_trace, trace)
        yield


def above_dispatcher() -> AbstractContextManager[object]:
    """For an operator that is written in torch itself, and needs autograd, views and lazy conjugates to work.

    The dispatcher switches off the layers that a call has passed, and conjugation is then skipped without an error.
    """
    excluded = torch._C._dispatch_tls_local_exclude_set() - (_LAZY if torch.is_inference_mode_enabled() else _PASSED)
    return torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), excluded)


def uncompiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`torch.compiler.disable`, without the seconds that it takes to import a compiler that is not in use."""

    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(function)(*arguments, **keywords)
        return function(*arguments, **keywords)

    call.__code__ = call.__code__.replace(co_name=function.__name__)  # the compiler counts its tries by code object
    return wraps(function)(call)


class DeferredWrites(NamedTuple):
    names: set[str]  # of attributes and globals; "cell_contents" for closures
    objects: set[int]  # the ids of containers
    may_reach_arrays: bool  # NumPy's


def deferred_writes() -> DeferredWrites:
    """What the code that torch.compile is tracing has written so far. Those writes happen only after its graph."""
    from torch._dynamo.symbolic_convert import InstructionTranslator
    from torch._dynamo.variables import NumpyNdarrayVariable
    from torch._dynamo.variables.base import AttributeMutationNew

    graph = InstructionTranslator.current_tx().output
    effects = graph.side_effects
    written = effects.store_attr_mutations.items()
    return DeferredWrites(
        {
            name
            for holder, names in written
            if not isinstance(holder.mutation_type, AttributeMutationNew)
            for name in names
        },
        {number for number, variable in effects.id_to_variable.items() if effects.is_modified(variable)},
        any(isinstance(variable, NumpyNdarrayVariable) for variable in graph.input_source_to_var.values()),
    )


class DispatchMode(TorchDispatchMode):
    """Sees every ATen operator. Unlike its base, it does not import the compiler."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def assert_in_graph(condition: Tensor, message: str) -> None:
    """A check that runs with the graph, and reads nothing back."""
    torch._assert_async(condition, message)
