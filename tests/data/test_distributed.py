"""Real processes on gloo: each row goes to one rank, and DistributedDataParallel finishes the epoch."""

import json
import os
import socket
import subprocess
import sys

import pytest

RANK = """
import datetime, json, pickle, sys
import torch, torch.distributed as dist
from torch.utils.data import DataLoader
from qdp_plugins import StateLoader

rank, folder = int(sys.argv[1]), sys.argv[2]
dist.init_process_group("gloo", f"file://{folder}/store", datetime.timedelta(seconds=90), 2, rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1).double())
epochs = []
for batch_size, workers in [(1, 0), (4, 0), (64, 0), (3, 2)]:
    loader = StateLoader(f"{folder}/x.csv", "angle", batch_size, label="kind", shuffle=True, device="cpu")
    epochs.append([])
    for states, labels in DataLoader(loader, batch_size=None, num_workers=workers):
        model(states.abs()).mean().backward()
        epochs[-1] += labels.tolist()
gradient = model.module.weight.grad.tolist()
saved = pickle.dumps(loader)
dist.destroy_process_group()
print(json.dumps([epochs, gradient, sum(len(labels) for _, labels in pickle.loads(saved))]))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_two_ranks_finish_an_uneven_epoch(tmp_path):
    (tmp_path / "x.csv").write_text("a,b,kind\n" + "".join(f"{k / 7},0.5,{k}\n" for k in range(17)))
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "OMP_NUM_THREADS": "1"}
    commands = ([sys.executable, "-W", "ignore", "-c", RANK, str(rank), str(tmp_path)] for rank in range(2))
    processes = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for command in commands]
    try:
        first, second = (json.loads(process.communicate(timeout=180)[0].splitlines()[-1]) for process in processes)
    finally:
        for process in processes:
            process.kill()
    assert [sorted(a + b) for a, b in zip(first[0], second[0])] == [list(range(17))] * 4
    assert first[1] == second[1]  # so also free of NaN
    assert first[2] == second[2] == 17  # outside the group, a saved loader reads everything
