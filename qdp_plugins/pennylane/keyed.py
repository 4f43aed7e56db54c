"""Shots whose seed is a JAX key that is being traced, and so is known only at run time."""

from typing import Any

import jax
import numpy as np
from pennylane.exceptions import DeviceError
from pennylane.measurements import CountsMP, MeasurementProcess
from pennylane.queuing import AnnotatedQueue
from pennylane.tape import QuantumScript

from qdp_plugins.pennylane.jobs import Context, run_jobs
from qdp_plugins.pennylane.sampled import sampled_job
from qdp_plugins.pennylane.wires import listed_wires


def simulate_with_key(tape: QuantumScript, context: Context, key: Any) -> Any:
    parameters = tape.get_parameters(trainable_only=False)
    traced = {k: value for k, value in enumerate(parameters) if isinstance(value, jax.Array)}
    shapes = [[_shape(measurement, shots, tape, context) for measurement in tape.measurements] for shots in tape.shots]
    nested = [row[0] if len(row) == 1 else tuple(row) for row in shapes]
    wanted = tuple(nested) if tape.shots.has_partitioned_shots else nested[0]
    turn = int(context.rng.integers(1 << 31))  # each tape draws afresh

    def callback(seed: Any, values: dict[int, Any]) -> Any:
        with AnnotatedQueue():  # keeps the operators that are made here out of any circuit being recorded
            bound = tape.bind_new_parameters([np.asarray(value) for value in values.values()], list(values))
            seeded = context._replace(rng=np.random.default_rng([turn, *np.asarray(seed).tolist()]))
            (results,) = run_jobs([sampled_job(bound, seeded)], seeded)
        pairs = zip(jax.tree.leaves(results), jax.tree.leaves(wanted), strict=True)
        return [np.asarray(result, like.dtype).reshape(like.shape) for result, like in pairs]

    leaves, structure = jax.tree.flatten(wanted)
    results = jax.pure_callback(callback, leaves, jax.random.key_data(key), traced, vmap_method="sequential")
    return jax.tree.unflatten(structure, results)


def _shape(measurement: MeasurementProcess, shots: int, tape: QuantumScript, context: Context) -> jax.ShapeDtypeStruct:
    if isinstance(measurement, CountsMP):
        raise DeviceError("Counts have no fixed shape, so a traced JAX key cannot seed them. Use qml.sample.")
    rows = () if tape.batch_size is None else (tape.batch_size,)
    shape = measurement.shape(shots, len(listed_wires(tape, context.wires)))
    return jax.ShapeDtypeStruct((*rows, *shape), jax.dtypes.canonicalize_dtype(measurement.numeric_type))
