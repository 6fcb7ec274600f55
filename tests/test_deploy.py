"""The recipes in deploy/, run as local processes, with TLS and a real S3 server."""

import json
import os
import re
import shlex
import shutil
import socket
import ssl
import subprocess
import sys
import tomllib
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import dask
import jsonschema
import numpy as np
import psutil
import pytest
import yaml
import zarr
from distributed import Client, Security

from emsl_dist import build_graph
from emsl_dist.cli.main import main
from emsl_dist.io.features import chunks, read_features, text
from emsl_dist.runtime.cluster import embedded_cluster
from tests.services import (
    ROOT,
    emsl,
    environment,
    error_on_digits,
    free_port,
    is_listening,
    running,
    save_digits,
    wait_until,
)

DEPLOY = ROOT / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "docker/compose.yaml").read_text())
MANIFEST = yaml.safe_load((DEPLOY / "kubernetes/cluster.yaml").read_text())


def make_credentials(folder):
    subprocess.run([DEPLOY / "tls/make-credentials.sh", folder], check=True)
    return folder / "dask.yaml"


@contextmanager
def tls_cluster(folder, scheduler, worker, n_workers, **settings):
    """Run a recipe's commands, with loopback and free ports in place of its addresses."""
    port, http_port = free_port(), free_port()
    address, credentials = f"tls://127.0.0.1:{port}", make_credentials(folder / "secrets")
    env = environment(DASK_CONFIG=str(credentials), **settings)
    local = {
        "8786": str(port),
        ":8787": f"127.0.0.1:{http_port}",
        "tls://scheduler:8786": address,
        "tls://emsl-scheduler:8786": address,
    }
    with dask.config.set(
        dask.config.merge(dask.config.config, yaml.safe_load(credentials.read_text()))
    ):
        security = Security()
    with ExitStack() as stack:
        for command in [scheduler, *[worker] * n_workers]:
            command = [*(local.get(word, word) for word in command), "--host", "127.0.0.1"]
            stack.enter_context(running(command, env, folder))
            wait_until(lambda: is_listening(port))
        client = stack.enter_context(Client(address, security=security, set_as_default=False))
        client.wait_for_workers(n_workers, timeout=120)
        yield SimpleNamespace(
            client=client, address=address, port=port, http_port=http_port, env=env
        )


@pytest.fixture(scope="module")
def compose(tmp_path_factory, s3):
    commands = (shlex.split(COMPOSE["services"][s]["command"]) for s in ("scheduler", "worker"))
    with tls_cluster(tmp_path_factory.mktemp("compose"), *commands, 2, **s3.settings) as cluster:
        yield cluster


def test_a_job_runs_over_tls_with_its_data_only_in_s3(compose, s3, digits, tmp_path):
    save_digits(digits, "s3://data", storage_options=s3.options)
    run = "run s3://data/x.parquet s3://data/labels.csv -o s3://data/p.csv --store s3://data/g.zarr"
    env = compose.env | {"DASK_SCHEDULER_ADDRESS": compose.address}
    options = "--blocks 2 --method lgc"
    job = emsl("submit", *run.split(), *options.split(), env=env, cwd=tmp_path).stdout.strip()
    emsl("status", job, "--wait", env=env)

    assert error_on_digits(digits, "s3://data/p.csv", storage_options=s3.options) < 0.1
    record = json.loads(s3.files.cat("data/p.csv.run.json"))
    # Each worker holds a block, and the only way to its peer is TLS.
    assert record["workers"] == record["graph"]["n_blocks"] == 2
    listening = compose.client.run(
        lambda dask_worker: [x.contact_address for x in dask_worker.listeners]
    )
    assert {address[:6] for addresses in listening.values() for address in addresses} == {"tls://"}
    assert not list(tmp_path.iterdir())
    assert set(s3.files.ls("data")) == {
        f"data/{name}" for name in ("x.parquet", "labels.csv", "g.zarr", "p.csv", "p.csv.run.json")
    }
    assert main(["info", "s3://data/g.zarr", "--verify"]) == 0


@pytest.mark.parametrize("name", ["x.npy", "x.zarr", "x.parquet", "x.csv"])
def test_features_are_read_from_s3_in_parts(s3, digits, tmp_path, monkeypatch, name):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 200_000)
    monkeypatch.setattr(text, "BLOCK_BYTES", 100_000)
    X = digits[0]
    save_digits(digits, tmp_path)
    np.save(tmp_path / "x.npy", X)
    np.savetxt(tmp_path / "x.csv", X, "%d", ",")
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(300, 64))
    s3.files.makedirs("features", exist_ok=True)
    s3.files.put(str(tmp_path / name), f"features/{name}", recursive=True)
    features = read_features(f"s3://features/{name}")
    assert features.array.numblocks[0] > 1
    np.testing.assert_array_equal(features.array.compute(scheduler="threads"), X)


def test_a_missing_bucket_is_refused_before_any_work(s3, digits, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_digits(digits, ".")
    assert main(["run", "x.parquet", "labels.csv", "-o", "s3://typo/p.csv"]) == 2
    assert "s3://typo/p.csv: cannot be written" in capsys.readouterr().err


@pytest.mark.parametrize("certificate", ["none", "another"])
def test_strangers_are_refused(compose, certificate):
    if certificate == "none":
        context = ssl.create_default_context()
    else:
        context = Security.temporary().get_connection_args("client")["ssl_context"]
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    worker_ports = [int(address.rpartition(":")[2]) for address in compose.client.nthreads()]
    for port in compose.port, *worker_ports:
        with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
            # Dask greets a peer that it accepts.
            try:
                greeting = context.wrap_socket(connection).recv(1)
            except (ssl.SSLError, ConnectionError):
                greeting = b""
        assert not greeting


def test_members_are_greeted(compose):
    context = compose.client.security.get_connection_args("client")["ssl_context"]
    with socket.create_connection(("127.0.0.1", compose.port), timeout=30) as connection:
        assert context.wrap_socket(connection).recv(1)


def test_a_client_without_the_settings_gets_a_message(compose):
    result = emsl("status", "--scheduler", compose.address, env=environment(), status=2)
    assert "TLS" in result.stderr


def test_the_kubernetes_commands_form_a_cluster(tmp_path):
    pods = (MANIFEST["spec"][role]["spec"] for role in ("scheduler", "worker"))
    with tls_cluster(tmp_path, *(pod["containers"][0]["args"] for pod in pods), 1) as cluster:
        assert cluster.client.submit(abs, -1).result() == 1
        fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        assert fetch(f"http://127.0.0.1:{cluster.http_port}/health").status == 200
        with pytest.raises(urllib.error.HTTPError, match="404"):
            fetch(f"http://127.0.0.1:{cluster.http_port}/info/main/workers.html")


def forbid_unknown_fields(schema):
    if "properties" in schema:
        schema["additionalProperties"] = False
    for part in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
        forbid_unknown_fields(part)
    return schema


@pytest.mark.skipif("EMSL_TEST_CRDS" not in os.environ, reason="see deploy/kubernetes/README.md")
def test_the_manifest_fits_the_operators_crd():
    (path,) = Path(os.environ["EMSL_TEST_CRDS"]).rglob("crds/daskcluster.yaml")
    crd = yaml.safe_load(path.read_text())["spec"]
    (version,) = crd["versions"]
    assert MANIFEST["apiVersion"] == f"{crd['group']}/{version['name']}"
    assert MANIFEST["kind"] == crd["names"]["kind"]
    schema = forbid_unknown_fields(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    jsonschema.validate(MANIFEST["spec"], schema)
    misspelt = json.loads(json.dumps(MANIFEST["spec"]).replace("runAsUser", "runAsUsr"))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(misspelt, schema)


def test_compose_publishes_on_loopback_only():
    ports = [port for service in COMPOSE["services"].values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}


def test_an_embedded_cluster_listens_on_loopback_only():
    with embedded_cluster(1) as client:
        pids = [os.getpid(), *client.run(os.getpid).values()]
        sockets = [s for pid in pids for s in psutil.Process(pid).net_connections()]
        listening = {s.laddr for s in sockets if s.status == psutil.CONN_LISTEN}
        assert ("127.0.0.1", client.cluster.scheduler.http_server.port) in listening
    assert {address.ip for address in listening} == {"127.0.0.1"}


def test_the_slurm_extra_brings_what_its_script_imports():
    """The script asks for a temporary certificate, which Dask makes with `cryptography`."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extra = {re.match(r"[\w-]+", line)[0] for line in project["optional-dependencies"]["slurm"]}
    assert "security=True" in (DEPLOY / "slurm/emsl_on_slurm.py").read_text()
    assert {"cryptography", "dask-jobqueue"} <= extra


@pytest.mark.skipif(
    os.geteuid() != 0 or not all(map(shutil.which, ["slurmctld", "munged", "ip"])),
    reason="needs root, slurm-wlm, munge and iproute2",
)
def test_a_job_runs_on_slurm_from_no_workers(digits, tmp_path):
    save_digits(digits, tmp_path)
    build_graph(digits[0], tmp_path / "g.zarr", n_blocks=2)
    script = [ROOT / "tests/one_node_slurm.sh", sys.executable, DEPLOY / "slurm/emsl_on_slurm.py"]
    options = "--jobs 2 --cores 1 --memory 2GB --interface lo propagate g.zarr labels.csv -o p.csv"
    subprocess.run(
        [*script, *options.split()], env=environment(), cwd=tmp_path, check=True, timeout=300
    )
    assert error_on_digits(digits, tmp_path / "p.csv") < 0.1
    logs = [path.read_text() for path in tmp_path.glob("slurm-*.out")]
    assert ["tls://" in log for log in logs] == [True, True]
    assert json.loads((tmp_path / "p.csv.run.json").read_text())["recoveries"] == 0
    assert not list(tmp_path.glob(".dask-jobqueue*"))
