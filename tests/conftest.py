import numpy as np
import pytest
from distributed import Client
from sklearn.datasets import load_digits

from emsl_dist.runtime.cluster import loopback_cluster


@pytest.fixture(scope="session")
def cluster():
    with loopback_cluster(2, threads_per_worker=1) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    """The current client for one test, with two worker processes."""
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


@pytest.fixture(scope="session")
def digits():
    """Features, truth, and a y with five labels a class."""
    X, truth = load_digits(return_X_y=True)
    rng = np.random.default_rng(1)
    y = np.full(len(truth), -1)
    for digit in range(10):
        y[rng.choice(np.flatnonzero(truth == digit), 5, replace=False)] = digit
    return X, truth, y
