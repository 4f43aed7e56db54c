"""Bad values raise from compiled code, and compiled code outlives what made it."""

import gc
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

from qdp_plugins import caches
from tests.pennylane.comparing import assert_same, ours, theirs

X = np.float32([[0.1, 0.2], [0.3, 0.4], [0.5, 0.6]])


def angles(x, w):
    qml.RX(x[..., 0], 0)
    qml.RX(x[..., 1], 1)
    qml.CRY(w, [0, 1])
    return qml.expval(qml.Z(1))


def amplitudes(x, w):
    qml.AmplitudeEmbedding(x, 0, normalize=True)
    qml.RY(w, 0)
    return qml.expval(qml.Z(0))


def spoiled(value):
    x = X.copy()
    x[2] = value
    return x


TRANSFORMS = {
    "batch": lambda node: node,
    "vmap": lambda node: jax.vmap(node, (0, None)),
    "gradient alone": lambda node: jax.grad(lambda x, w: node(x, w).sum(), 1),
    "per sample": lambda node: jax.vmap(jax.grad(lambda x, w: node(x[None], w)[0], 1), (0, None)),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize(("circuit", "bad"), [(angles, np.nan), (amplitudes, 0)])
def test_a_bad_row_is_named(transform, circuit, bad):
    step = jax.jit(transform(ours(circuit)))
    with pytest.raises(Exception, match=r"must be finite.* row 2"):
        step(spoiled(bad), 0.3).block_until_ready()
    assert np.isfinite(step(X, 0.3)).all()


def test_without_jit_the_error_is_ours():
    with pytest.raises(ValueError, match="row 2 has inf"):
        TRANSFORMS["gradient alone"](ours(angles))(jnp.array(spoiled(np.inf)), 0.3)


def test_without_validation_only_the_bad_row_is_spoiled():
    results = jax.jit(ours(angles, options={"validate": False}))(spoiled(np.nan), 0.3)
    assert np.isnan(results).tolist() == [False, False, True]


def test_a_huge_angle_is_suspect_and_yet_good():
    x = spoiled(2.0**70)
    assert np.isfinite(jax.jit(ours(angles))(x, 0.3)).all()


@pytest.mark.parametrize(
    ("operation", "measurement", "good", "bad", "message"),
    [
        (lambda p: qml.BitFlip(p, 0), lambda _: qml.probs(0), 0.2, 1.5, "preserve the trace|between 0 and 1"),
        (lambda _: qml.H(0), lambda c: qml.expval(c * qml.X(0)), 1 + 0j, 1j, "Hermitian"),
        (lambda _: qml.H(0), lambda c: qml.expval(c * qml.X(0)), 1.0, np.inf, "finite"),
    ],
    ids=["channel", "complex mean", "coefficient"],
)
def test_other_bad_values(operation, measurement, good, bad, message):
    def circuit(value):
        operation(value)
        return measurement(value)

    step = jax.jit(ours(circuit))
    assert np.isfinite(step(good)).all()
    with pytest.raises(Exception, match=message):
        step(bad).block_until_ready()


def test_a_step_outlives_the_caches():
    step = jax.jit(ours(angles)).lower(X, 0.3).compile()
    caches.empty_caches()
    jax.clear_caches()
    gc.collect()
    assert_same(step(X, 0.3), theirs(angles)(X, 0.3), 1e-6)
    with pytest.raises(Exception, match="row 2 has nan"):
        step(spoiled(np.nan), 0.3).block_until_ready()


SCRIPT = """
import jax, numpy as np
from jax import monitoring
from jax.sharding import Mesh, PartitionSpec
from qdp_plugins.program import Inputs, Program
from qdp_plugins.program.measurements import Probabilities
from qdp_plugins.program.operations import Apply
from qdp_plugins.simulation import simulate

events, inputs = [], Inputs()
monitoring.register_event_listener(lambda event, **_: events.append(event))
gates = tuple(Apply("ry", (0,), (inputs.angle(),)) for _ in range(2))
program = Program(1, gates, (Probabilities((0,)),), inputs.declared())
excited = jax.shard_map(
    lambda angles, weight: simulate(program, [angles, weight])[0][:, 1],
    mesh=Mesh(np.array(jax.devices()), "rows"),
    in_specs=(PartitionSpec("rows"), PartitionSpec()),
    out_specs=PartitionSpec("rows"),
)
step = jax.jit(jax.grad(lambda weight: excited(np.float32([0.1, 0.9]), weight).sum()))
print(step(0.3), "/jax/compilation_cache/cache_hits" in events)
try:
    jax.jit(lambda angle: simulate(program, [angle, 0.0]))(np.nan)[0].block_until_ready()
except Exception as error:
    print("must be finite" in str(error))
"""


def test_a_step_over_two_devices_comes_from_the_persistent_cache(tmp_path):
    settings = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    environment = {
        **os.environ,
        **settings,
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "2",
        "CUDA_VISIBLE_DEVICES": "",
    }
    for hit in ("False", "True"):
        output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True).split()
        assert float(output[0]) == pytest.approx((np.sin(0.4) + np.sin(1.2)) / 2, abs=1e-6)
        assert output[1:] == [hit, "True"]
