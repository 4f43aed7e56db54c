"""Jobs for a process of their own, whose memory is measured or capped."""

import ctypes
import gc
from importlib import import_module
from pathlib import Path

import pennylane as qml
import torch

import qdp_plugins as qdp
from qdp_plugins.runtime.memory import TooLargeError
from tests.stress.models import Module, apply_layers, sample

MIB = 1 << 20
M_MMAP_THRESHOLD = -3


def status(field):
    words = Path("/proc/self/status").read_text().split()
    return 1024 * int(words[words.index(f"{field}:") + 1])


def release():
    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)


def peak_of_training(qubits, rows, depth):
    model, inputs = Module(qubits, depth), sample(rows, qubits, depth)
    release()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status("VmRSS")
    model(*inputs)
    return status("VmHWM") - before


def on_device(measurement):
    @qml.qnode(qml.device("qdp.gpu", torch_device="cpu"))
    def circuit(x):
        apply_layers(x, torch.ones(x.shape[1]))
        return measurement()

    return circuit


JOBS = {
    "encode": lambda x: qdp.encode(x, "iqp-embedding"),
    "gram": lambda x: qdp.gram(x, encoding="iqp-embedding"),
    "probabilities": lambda x: on_device(qml.probs)(x),
    "expectation": lambda x: on_device(lambda: qml.expval(qml.X(0)))(x),
}


def trains_within(room, job, rows, qubits):
    """False if it is refused. A failed allocation raises."""
    import resource

    def train(*shape):
        result = JOBS[job](torch.rand(shape, requires_grad=True))
        result.backward(result.detach())

    train(2, 2)
    import_module("torch._dynamo")  # as the first checkpoint would, at the cap's expense
    getattr(ctypes.CDLL(None), "mallopt", max)(M_MMAP_THRESHOLD, MIB // 4)  # so that freed states count as free
    release()
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + room, hard))
    try:
        train(rows, qubits)
    except TooLargeError:
        return False
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
    return True
