"""Real servers on loopback. The batch systems are started by `.ci/with-services`."""

import datetime
import ipaddress
import json
import os
import socket
import subprocess
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests import support

PROCESS_ARGUMENTS = ("process", "--chunksize", 50)  # 48 chunks


@pytest.fixture
def services():
    support.skip_unless(
        "TTHCP_TEST_SERVICES" in os.environ, "HTCondor, Slurm and XRootD are not running; .ci/run starts them"
    )


def get_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def write_certificate(path, hours):
    """Write a key and its self-signed certificate for 127.0.0.1 to one file, as in a grid proxy."""
    key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    builder = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=1,
        not_valid_before=now - datetime.timedelta(days=2),
        not_valid_after=now + datetime.timedelta(hours=hours),
    )
    builder = builder.add_extension(
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), critical=False
    )
    pem = serialization.Encoding.PEM
    path.touch(0o600)
    path.write_bytes(
        builder.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return path


class XRootDServer:
    """An XRootD server that exports the directory `data` at `url`."""

    def __init__(self, directory):
        self.directory = directory
        self.port = get_free_port()
        self.data = directory / "data"
        self.url = f"root://127.0.0.1:{self.port}/"
        self.data.mkdir(parents=True)
        lines = (
            "all.export / r/w",
            f"oss.localroot {self.data}",
            f"all.adminpath {directory}",
            f"all.pidpath {directory}",
            "xrd.network nodnr",
        )
        (directory / "config").write_text("\n".join(lines) + "\n")
        self.start()

    def start(self):
        command = ["xrootd", "-I", "v4", "-p", str(self.port), "-c", self.directory / "config"]
        # With -l, a thread for rotating the log can crash the server as it starts.
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        support.wait_until(lambda: is_listening(self.port), 20)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def serve_datasets(self, dataset_list, prefix=None):
        """Copy the files of a dataset list to this server, and return a list that names the copies."""
        datasets = json.loads(dataset_list.read_text())
        for dataset in datasets.values():
            paths = list(map(Path, dataset["files"]))
            for path in paths:
                (self.data / "store").mkdir(exist_ok=True)
                (self.data / "store" / path.name).write_bytes(path.read_bytes())
            dataset["files"] = [f"{self.url if prefix is None else prefix}/store/{path.name}" for path in paths]
        return support.write_dataset_list(self.directory, datasets)


@pytest.fixture
def xrootd(services, tmp_path_factory):
    # The server listens on every interface, so it is started only where loopback is the only one.
    server = XRootDServer(tmp_path_factory.mktemp("x"))
    yield server
    server.stop()


@pytest.fixture
def grid_proxy(tmp_path, monkeypatch):
    """The path of a valid grid proxy. A stand-in for `klist` reports a ticket, since no Kerberos realm runs here."""
    bin_directory = tmp_path / "bin"
    bin_directory.mkdir()
    (bin_directory / "klist").symlink_to("/bin/true")
    monkeypatch.setenv("PATH", f"{bin_directory}:{os.environ['PATH']}")
    monkeypatch.setenv("X509_USER_PROXY", str(write_certificate(tmp_path / "proxy", 24)))
    return tmp_path / "proxy"


@pytest.fixture
def reference_output(small_datasets, run_tthcp):
    """The output directory of an iterative run with `PROCESS_ARGUMENTS`."""
    return run_tthcp(*PROCESS_ARGUMENTS, "--datasets", small_datasets, output="reference").output
