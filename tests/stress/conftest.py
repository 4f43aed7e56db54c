import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch


@pytest.fixture(scope="session")
def process():
    """Calls a function in one spawned process. It has one thread, since each further one takes address space."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result(300)
