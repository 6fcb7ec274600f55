import gc
import logging
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import Client
from sklearn.datasets import load_digits

from emsl_dist.runtime.cluster import loopback_cluster

LONG_FILES = {
    *("active", "annotate_faults", "annotate_page", "claims", "cli", "commit", "deep", "deploy"),
    *("edges", "estimators", "faults", "graph_search", "guides", "jobs", "project", "team"),
    *("text_embed", "views", "vision_embed", "votes"),
}


def pytest_collection_modifyitems(items):
    """Start with the long files, so that no process is left alone with one at the end."""
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in LONG_FILES)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk through torch and all else that was imported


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
def s3_endpoint():
    from moto.s3.responses import S3Response
    from moto.server import ThreadedMotoServer

    def put_atomically(response):
        with lock:  # moto checks a condition and then writes, where S3 does both in one step
            return put(response)

    lock, put = threading.Lock(), S3Response.put_object
    S3Response.put_object = put_atomically
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture(scope="module")
def s3(s3_endpoint):
    """moto's imitation of S3 with a bucket `data`, and this process set up to reach it."""
    from s3fs import S3FileSystem

    settings = {
        "AWS_ENDPOINT_URL": s3_endpoint,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    options = {"endpoint_url": s3_endpoint, "key": "dummy", "secret": "dummy"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        files = S3FileSystem(use_listings_cache=False, **options)
        files.mkdir("data")
        yield SimpleNamespace(settings=settings, options=options, files=files)
        for name in files.find("data"):
            files.rm_file(name)
        files.rmdir("data")


@pytest.fixture(scope="session")
def digits():
    """Features, truth, and a y with five labels a class."""
    X, truth = load_digits(return_X_y=True)
    rng = np.random.default_rng(1)
    y = np.full(len(truth), -1)
    for digit in range(10):
        y[rng.choice(np.flatnonzero(truth == digit), 5, replace=False)] = digit
    return X, truth, y
