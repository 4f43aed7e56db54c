"""The primitives give what the stock ones give: values, shapes, bit layout and metadata."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister, transpile
from qiskit.circuit import Parameter, ParameterVector, library
from qiskit.circuit.random import random_circuit
from qiskit.exceptions import QiskitError
from qiskit.primitives import BindingsArray, StatevectorEstimator, StatevectorSampler
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.providers import JobStatus
from qiskit.quantum_info import Pauli, SparseObservable, SparsePauliOp, Statevector, random_pauli_list
from qiskit_machine_learning.primitives import QMLSampler

from qdp_plugins.qiskit import QdpEstimator, QdpSampler, QdpStatePrep
from qdp_plugins.qiskit.translation.circuit import Scanned
from qdp_plugins.runtime import memory

OBSERVABLES = ["ZZI", Pauli("-XYZ"), SparsePauliOp(["IIX", "ZIZ", "III"], [0.5, -2, 3]), {"YYI": 0.25, "IIZ": 1}]


@pytest.fixture
def circuit():
    circuit = library.zz_feature_map(3, reps=1).compose(library.real_amplitudes(3, reps=1))
    circuit.metadata = {"name": "model"}
    return circuit


@pytest.fixture
def runs(monkeypatch):
    """Every circuit that reaches the core."""
    seen, call = [], Scanned.call
    monkeypatch.setattr(Scanned, "call", lambda *args: seen.append(call(*args)) or seen[-1])
    return seen


def values(*shape, width=9):
    return np.random.default_rng(sum(shape)).uniform(-2, 2, (*shape, width))


def assert_same_results(ours, stock):
    assert (len(ours), ours.metadata) == (len(stock), stock.metadata)
    for mine, theirs in zip(ours, stock):
        assert isinstance(mine, type(theirs)) and mine.metadata == theirs.metadata
        assert (mine.data.shape, list(mine.data)) == (theirs.data.shape, list(theirs.data))
        for name, field in theirs.data.items():
            assert type(mine.data[name]) is type(field)
            if isinstance(field, np.ndarray):
                np.testing.assert_allclose(mine.data[name], field, rtol=0, atol=1e-12, strict=True)
            else:
                assert mine.data[name] == field


def test_estimator_broadcasts_like_stock(circuit):
    column = [[observable] for observable in OBSERVABLES]
    one = QuantumCircuit(1)
    one.ry(Parameter("t"), 0)
    pubs = [
        (circuit, "ZZZ", values()),
        (circuit, OBSERVABLES, values()),
        (circuit, OBSERVABLES[2], values(5).tolist()),
        (circuit, OBSERVABLES, values(4)),
        (circuit, column, values(3)),
        (circuit, column, values(2, 1, 3)),
        (circuit, "XXX", values(0)),
        (circuit, "XXX", values(2).astype(np.float32)),
        (circuit, "XXX", {tuple(circuit.parameters)[::-1]: values(2)}),
        (circuit, "XXX", BindingsArray({tuple(p.name for p in circuit.parameters): values(2)})),
        EstimatorPub.coerce((circuit, "XYZ", values(3))),
        (circuit.assign_parameters(values()), OBSERVABLES),
        (circuit.assign_parameters(values()), "ZII", np.empty((3, 0))),
        *((one, "Z", np.full(shape, 0.3)) for shape in [(), (1,), (5,), (5, 1), (2, 3)]),
    ]
    assert_same_results(QdpEstimator().run(iter(pubs)).result(), StatevectorEstimator().run(pubs).result())
    assert len(QdpEstimator().run([]).result()) == 0
    assert QdpEstimator().run([pubs[6]]).result()[0].data.evs.shape == (0,)


def test_columns_given_under_several_keys(circuit):
    table, parameters = values(2), list(circuit.parameters)
    pub = (circuit, "XYZ", {tuple(parameters[4:]): table[:, 4:], tuple(parameters[:4]): table[:, :4]})
    assert_same_results(QdpEstimator().run([pub]).result(), StatevectorEstimator().run([pub]).result())


def test_estimator_on_each_backend(circuit, backend):
    pubs = [(circuit, [[observable] for observable in OBSERVABLES], values(2))]
    stock = StatevectorEstimator().run(pubs).result()
    assert_same_results(QdpEstimator().run(pubs).result(), stock)
    single = QdpEstimator(dtype="complex64").run(pubs).result()[0].data.evs
    assert single.dtype == float and 1e-10 < np.abs(single - stock[0].data.evs).max() < 2e-5


@pytest.mark.parametrize("seed", range(5))
def test_random_circuits_and_observables(seed):
    circuit = random_circuit(5, 5, max_operands=3, seed=seed)
    observable = SparsePauliOp(random_pauli_list(5, 12, seed=seed, phase=False), values(width=12))
    pubs = [(circuit, observable)]
    assert_same_results(QdpEstimator().run(pubs).result(), StatevectorEstimator().run(pubs).result())
    circuit.measure_all()
    assert_same_results(
        *(kind(seed=np.random.default_rng(seed)).run([circuit]).result() for kind in (QdpSampler, StatevectorSampler))
    )


def test_idle_qubits_of_a_wide_device_cost_nothing(circuit):
    line, table = [[k, k + 1] for k in range(126)], values(2)
    options = {"basis_gates": ["rz", "sx", "x", "ecr"], "coupling_map": line, "initial_layout": [70, 72, 71]}
    placed = transpile(circuit, seed_transpiler=0, **options)
    observable = OBSERVABLES[2].apply_layout(placed.layout)
    idle = SparsePauliOp.from_sparse_list([("Z", [5], 2), ("X", [126], 1)], 127)
    stock = StatevectorEstimator().run([(circuit, OBSERVABLES[2], table)]).result()[0].data.evs
    np.testing.assert_allclose(QdpEstimator().run([(placed, observable + idle, table)]).result()[0].data.evs, stock + 2)
    probabilities = Statevector(circuit.assign_parameters(table[1])).probabilities_dict()
    circuit.measure_all()
    result = QdpSampler(default_shots=None).run([(transpile(circuit, seed_transpiler=0, **options), table)]).result()
    assert result[0].data.meas.get_counts(1) == pytest.approx(probabilities)


def test_projectors(circuit):
    result = QdpEstimator().run([(circuit, SparseObservable("101"), values())]).result()
    assert result[0].data.evs == pytest.approx(Statevector(circuit.assign_parameters(values())).probabilities()[5])
    with pytest.raises(ValueError, match="at most 16 projectors"):
        QdpEstimator().run([(QuantumCircuit(20), "0" * 20)])


def test_values_are_exact_unless_noise_is_asked_for(circuit):
    pubs = [(circuit, OBSERVABLES, values(4)), (circuit, "ZZZ", values(), 0.5)]
    exact = QdpEstimator(default_precision=0.3).run(pubs, precision=0.1).result()
    assert [result.metadata["target_precision"] for result in exact] == [0.1, 0.5]
    np.testing.assert_allclose(exact[0].data.evs, StatevectorEstimator().run(pubs).result()[0].data.evs, atol=1e-12)
    noisy = QdpEstimator(default_precision=0.1, seed=4, add_noise=True).run(pubs).result()
    assert_same_results(
        noisy, StatevectorEstimator(default_precision=0.1, seed=np.random.default_rng(4)).run(pubs).result()
    )


def test_pubs_that_share_a_circuit_run_as_one_batch(circuit, runs):
    table = values(40)
    table[:, 3:] = table[0, 3:]
    table[:, 0] = 0
    pubs = [(circuit, OBSERVABLES[k % 2], row) for k, row in enumerate(table)]
    pubs += [(circuit, observable, table) for observable in OBSERVABLES]
    assert_same_results(QdpEstimator().run(pubs).result(), StatevectorEstimator().run(pubs).result())
    assert [run.values[0].shape for run in runs] == [(80, 3)]  # the table is there once, and its weights are shared


def test_rows_with_observables_of_their_own_do_not_measure_each_others(runs):
    circuit, table = library.real_amplitudes(5, reps=0), values(300, width=5)
    paulis = list(random_pauli_list(5, 300, seed=0, phase=False))
    pubs = [(circuit, paulis, table)]
    assert_same_results(QdpEstimator().run(pubs).result(), StatevectorEstimator().run(pubs).result())
    assert sum(len(run.values[0]) for run in runs) == 300
    assert max(len(run.program.measurements[0].observables) for run in runs) <= 64


def scattered():
    """Several registers, bits that are never set or set twice, a qubit read twice, and an unmeasured qubit."""
    first, second, third = ClassicalRegister(11, "a"), ClassicalRegister(2, "b"), ClassicalRegister(1, "c")
    circuit = QuantumCircuit(QuantumRegister(3), QuantumRegister(2), first, second, third)
    circuit.compose(library.real_amplitudes(5, reps=1), inplace=True)
    circuit.measure(0, first[9])
    circuit.h(4)
    circuit.barrier()
    circuit.measure([4, 1, 2, 0], [first[0], first[9], second[1], second[0]])
    circuit.measure(2, first[3])
    return circuit


@pytest.mark.parametrize("seed", [lambda: 7, lambda: np.random.default_rng(7)], ids=["integer", "generator"])
def test_sampler_gives_stocks_shots(circuit, seed):
    circuit.measure_all()
    wide, table = random_circuit(10, 2, seed=1, measure=True), values(2, 3)
    for pubs in (
        [(circuit, table), (circuit, values()), (circuit, table), (circuit, values(0)), wide, (circuit, table, 5)],
        [(scattered(), values(2, width=10), 9)],
    ):
        ours = QdpSampler(default_shots=20, seed=seed()).run(pubs).result()
        stock = StatevectorSampler(default_shots=20, seed=np.random.default_rng(7)).run(pubs).result()
        assert_same_results(ours, stock)
    assert ours[0].join_data() == stock[0].join_data()


def test_sampler_on_each_backend(circuit, backend):
    circuit.measure_all()
    pubs = [(circuit, values(2))]
    assert_same_results(
        *(kind(seed=np.random.default_rng(1)).run(pubs, shots=50).result() for kind in (QdpSampler, StatevectorSampler))
    )


def test_unseeded_rows_are_independent_and_follow_the_probabilities(circuit):
    probabilities = Statevector(circuit.assign_parameters(values())).probabilities()
    circuit.measure_all()
    shots = QdpSampler(dtype="complex64").run([(circuit, [values()] * 2, 20_000)]).result()[0].data.meas.array[..., 0]
    assert (shots[0] != shots[1]).any()
    np.testing.assert_allclose(np.bincount(shots.ravel(), minlength=8) / 40_000, probabilities, atol=0.02)


def test_sampler_without_shots_is_exact():
    circuit, table = scattered(), values(2, width=10)
    result = QdpSampler(default_shots=None).run([(circuit, table)]).result()[0]
    state = Statevector(circuit.remove_final_measurements(inplace=False).assign_parameters(table[1]))
    assert result.data.b.get_counts(1) == pytest.approx(state.probabilities_dict([0, 2]))
    sampled = QdpSampler(seed=0).run([(circuit, table, 50_000)]).result()[0]
    for counts in (sampled.join_data().get_int_counts(1), sampled.data.get_counts(1)):
        frequencies = {key: count / 50_000 for key, count in counts.items()}
        assert frequencies == pytest.approx({key: result.data.get_counts(1)[key] for key in counts}, abs=0.01)
    assert result.join_data().get_int_counts(1) == result.data.get_counts(1)


def test_exact_results_are_indexed_like_those_of_qmlsampler(circuit):
    pubs = [(circuit.measure_all(inplace=False), values(2, 3))]
    ours, stock = (
        sampler.run(pubs).result()[0].data.meas for sampler in (QdpSampler(default_shots=None), QMLSampler())
    )
    assert ours[1, 2].get_probabilities() == pytest.approx(stock[1, 2].get_probabilities())
    for loc in (np.s_[:], np.s_[1], np.s_[..., 1:]):
        found, expected = ours[loc].get_probabilities(), stock[loc].get_probabilities()
        assert found.shape == expected.shape and found.flat[-1] == pytest.approx(expected.flat[-1])


def test_sampler_without_measurements():
    with pytest.warns(UserWarning, match="no classical register"):
        assert len(QdpSampler().run([QuantumCircuit(1)]).result()[0].data) == 0
    assert QdpSampler().run([QuantumCircuit(2, 3)], shots=4).result()[0].data.c.get_counts() == {"000": 4}


def test_final_measurements_serve_only_observables_that_survive_them(circuit):
    expected = QdpEstimator().run([(circuit, "XZZ", values())]).result()[0].data.evs
    circuit.add_register(ClassicalRegister(1))
    circuit.measure(0, 0)
    assert QdpEstimator().run([(circuit, "XZZ", values())]).result()[0].data.evs == expected
    with pytest.raises(QiskitError, match="'measure'"):
        QdpEstimator().run([(circuit, "ZZX", values())])


@pytest.fixture(params=["estimator", "sampler"])
def run(request):
    """Runs one pub for each of the given values."""

    def run(circuit, *tables):
        if request.param == "estimator":
            return QdpEstimator().run([(circuit, "Z" * circuit.num_qubits, table) for table in tables]).result()
        circuit = circuit.measure_all(inplace=False)
        return QdpSampler().run([(circuit, table) for table in tables]).result()

    return run


def test_bad_values_are_named(run, circuit):
    table = values(4)
    table[2, 4] = np.inf
    with pytest.raises(ValueError, match=r"row 2 of pub 1 has inf for 'θ\[1\]'"):
        run(circuit, values(3), table)
    with pytest.raises(ValueError, match="number of values"):
        run(circuit, None)
    with pytest.raises(ValueError, match="'y', which is not one of the circuit's"):
        run(circuit, {("y", *circuit.parameters[1:]): values()})
    with pytest.raises(ValueError, match="twice"):
        run(circuit, {(circuit.parameters[1], *circuit.parameters[1:]): values()})
    with pytest.raises(ValueError, match="must be real"):
        run(circuit, values() + 1j)


@pytest.mark.parametrize("busy", [False, True])
def test_rows_that_give_no_state_are_named(run, busy):
    x = ParameterVector("x", 2)
    for gate, bad, message in [
        (QdpStatePrep(x), [0, 0], "non-zero row .* row 1 of pub 0"),
        (QdpStatePrep(x, "basis"), [0, 2], "0 or 1, but row 1 of pub 0"),
        (QdpStatePrep(x[0] + x[1], "basis", 2), [3, 1], "from 0 to 3, but row 1 of pub 0"),
        (library.RYGate(x[0] / x[1]), [1, 0], r"row 1 of pub 0 has inf for 'x\[0\]/x\[1\]'"),
        (library.RYGate((x[0] - 1) * 1j + x[1]), [2, 0], "row 1 of pub 0 has nan for"),
    ]:
        circuit = QuantumCircuit(gate.num_qubits)
        if busy:
            circuit.h(0)
        circuit.append(gate, circuit.qubits)
        with pytest.raises(ValueError, match=message):
            run(circuit, [[1, 1], bad, [1, 1]])


def test_local_results_of_a_thousand_qubits():
    circuit, x = library.zz_feature_map(1000, reps=1, entanglement="linear"), values(2, width=1000)
    small, observable = library.zz_feature_map(3, reps=1, entanglement="linear"), SparsePauliOp("IXI")
    expected = StatevectorEstimator().run([(small, observable, x[:, 700:703])]).result()[0].data.evs
    found = QdpEstimator().run([(circuit, observable.apply_layout([700, 701, 702], 1000), x)]).result()[0].data.evs
    np.testing.assert_allclose(found, expected, atol=1e-12)
    circuit.add_register(ClassicalRegister(1, "c"))
    circuit.h(701)
    circuit.measure(701, 0)
    counts = QdpSampler(default_shots=None).run([(circuit, x)]).result()[0].data.c.get_counts(0)
    assert counts["0"] - counts["1"] == pytest.approx(expected[0])


def test_oversized_requests_are_refused():
    for width in (38, 127):
        circuit = library.efficient_su2(width, reps=2, entanglement="full" if width < 40 else "circular")
        with pytest.raises(ValueError, match=r"GiB|too large|fewer qubits"):
            QdpSampler().run([(circuit.measure_all(inplace=False), np.ones(circuit.num_parameters))])
    with pytest.raises(ValueError, match="GiB"):
        QdpSampler().run([QuantumCircuit(1, 1)], shots=10**13)


def test_a_batch_that_does_not_fit_runs_in_chunks(circuit, monkeypatch):
    pubs = [(circuit, "XYZ", values(600))]
    expected = QdpEstimator().run(pubs).result()
    monkeypatch.setattr(memory, "fits", lambda size, device: size < 100_000)
    monkeypatch.setattr(memory, "available", lambda device: 100_000)
    assert_same_results(QdpEstimator().run(pubs).result(), expected)


def test_jobs_primitives_and_results_travel(circuit):
    table = values(3)
    table.flags.writeable = False
    measured = circuit.measure_all(inplace=False)
    for primitive, pub in [(QdpEstimator(), (circuit, "XYZ", table)), (QdpSampler(seed=1), (measured, table))]:
        job = primitive.run([pub])
        assert job.status() == JobStatus.DONE and job.done() and job.in_final_state()
        assert not (job.running() or job.cancel() or job.cancelled())
        assert_same_results(pickle.loads(pickle.dumps(job)).result(), job.result())
        twins = [primitive, copy.deepcopy(primitive), pickle.loads(pickle.dumps(primitive))] * 2
        with ThreadPoolExecutor(3) as pool:
            for result in pool.map(lambda twin, pub=pub: twin.run([pub]).result(), twins):
                assert_same_results(result, job.result())
        with torch.device("meta"):  # a tensor made without a device would fail
            assert_same_results(primitive.run([pub]).result(), job.result())


def test_a_generator_may_reuse_its_list_of_observables(circuit):
    def pubs():
        observables, values = [None], np.linspace(0, 1, circuit.num_parameters)
        for observables[0] in ("ZZI", "XII"):
            yield circuit, observables, values

    got, want = ([r.data.evs for r in kind().run(pubs()).result()] for kind in (QdpEstimator, StatevectorEstimator))
    np.testing.assert_allclose(got, want, atol=1e-12)


def test_the_sampler_holds_fewer_rows_when_memory_is_short(circuit, runs, monkeypatch):
    circuit.measure_all()
    pub = circuit, np.random.default_rng(0).random((8, circuit.num_parameters)), 1000
    want = QdpSampler(seed=1).run([pub]).result()[0].data.meas
    runs.clear()
    monkeypatch.setattr(memory, "fits", lambda size, device: size <= 260_000)
    assert QdpSampler(seed=1).run([pub]).result()[0].data.meas == want
    assert [len(run.values[0]) for run in runs] == [4, 4]
    pub[1][6, 0] = np.nan
    with pytest.raises(ValueError, match="row 6 of pub 0"):
        QdpSampler().run([pub])
