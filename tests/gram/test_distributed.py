"""Real processes on this machine, over loopback."""

import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import qdp_plugins as qdp

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": LOOPBACK, "NCCL_SOCKET_IFNAME": LOOPBACK}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three ranks with no launcher over them, which would hide a hang by ending the survivors."""
    folder, script = tmp_path_factory.mktemp("ranks"), Path(__file__).with_name("ranks_script.py")
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "3", "CUDA_VISIBLE_DEVICES": ""}
    ranks = [
        subprocess.Popen([sys.executable, script], cwd=folder, env=ENVIRONMENT | group | {"RANK": str(rank)})
        for rank in range(3)
    ]
    try:
        assert [rank.wait(timeout=180) for rank in ranks] == [0, 9, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return folder


@pytest.fixture(scope="module")
def reports(folder):
    return [pickle.loads((folder / f"rank{rank}.pickle").read_bytes()) for rank in range(3)]


def test_every_rank_gets_what_one_process_computes(reports):
    for report in reports:
        for case, want in report["alone"].items():
            np.testing.assert_allclose(report["shared"][case], want, rtol=0, atol=1e-12, strict=True, err_msg=str(case))
            assert np.array_equal(report["shared"][case], reports[0]["shared"][case])
    square = reports[0]["shared"]["zz-feature-map", "fidelity", True]
    assert np.array_equal(square, square.T) and (square.diagonal() == 1).all()


def test_a_subgroup(reports):
    for report in reports[1:]:
        np.testing.assert_allclose(report["subgroup"], report["alone"]["angle", "fidelity", True], atol=1e-12)


@pytest.mark.parametrize(
    ("case", "error"),
    [("bad row", "ValueError"), ("forward", "MemoryError: no room"), ("backward", "MemoryError: no room")],
)
def test_one_ranks_error_reaches_all(reports, case, error):
    assert reports[1][case].startswith(error)
    for report in reports[::2]:
        assert error in report[case] and "ank 1" in report[case]


def test_ranks_with_different_data_are_refused(reports):
    assert all("rank 1 differs from rank 0" in report["other data"] for report in reports)


def test_the_group_still_works_after_errors(reports):
    for report in reports:
        np.testing.assert_allclose(report["afterwards"], report["alone"]["angle", "fidelity", True], atol=1e-12)


def test_a_rank_that_dies_leaves_none_waiting(folder):
    for rank in (0, 2):
        assert (folder / f"rank{rank}.death").read_text().startswith(f"RankError: Rank {rank} lost contact")


def test_torchrun(tmp_path):
    """On NCCL, where each rank has a GPU."""
    (tmp_path / "job.py").write_text(
        "import os, numpy as np, qdp_plugins as qdp\n"
        "x = np.linspace(0, 2, 30).reshape(10, 3)\n"
        "np.save(os.environ['RANK'], qdp.gram(x, encoding='zz-feature-map', distributed=True))\n"
    )
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    subprocess.run([*launcher, f"--master-port={free_port()}", "job.py"], cwd=tmp_path, env=ENVIRONMENT, timeout=180)
    want = qdp.gram(np.linspace(0, 2, 30).reshape(10, 3), encoding="zz-feature-map")
    for rank in range(2):
        np.testing.assert_allclose(np.load(tmp_path / f"{rank}.npy"), want, rtol=0, atol=1e-12)
