"""Which HTTPS servers see the grid proxy, and which failures of a remote read are retried."""

import datetime
import hashlib
import ipaddress
import ssl
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from configs.errors import BadFileError
from configs.transfers import TransferSettings
from processors.samples.dataset import InputFile
from tests.workflow.inputs.mock_server import serve_responses
from tthcp.storage import directory
from workflow.inputs import reading

SERVER_NAMES = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])


def write_credential(path, common_name, hours=24):
    """Write a self-signed certificate and its key to `path`. Return the certificate's name in a directory of CAs."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string(f"CN={common_name}")
    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - datetime.timedelta(days=2), now + datetime.timedelta(hours=hours)
    )
    certificate = builder.add_extension(SERVER_NAMES, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    path.touch(0o600)
    path.write_bytes(
        certificate.public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    # OpenSSL hashes the DER encoding of the name without its two bytes of header.
    return hashlib.sha1(name.public_bytes()[2:]).digest()[3::-1].hex() + ".0"


@pytest.fixture
def create_context(tmp_path, monkeypatch):
    """A function that returns the TLS context of the server `grid`, `public` or `untrusted`. A proxy exists."""
    (tmp_path / "certificates").mkdir()
    (tmp_path / "certificates" / write_credential(tmp_path / "grid", "grid")).symlink_to(tmp_path / "grid")
    for name in ("public", "untrusted", "proxy"):
        write_credential(tmp_path / name, name)
    for variable, name in (
        ("X509_CERT_DIR", "certificates"),
        ("SSL_CERT_FILE", "public"),
        ("X509_USER_PROXY", "proxy"),
    ):
        monkeypatch.setenv(variable, str(tmp_path / name))

    def create_server_context(name, verify_mode=ssl.CERT_OPTIONAL):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(tmp_path / name)
        context.load_verify_locations(tmp_path / "proxy")
        context.verify_mode = verify_mode
        return context

    return create_server_context


@pytest.fixture
def responses(write_file):
    return {"/a.root": Path(write_file("a.root")).read_bytes(), "/denied.root": 403, "/busy.root": 503}


@pytest.fixture
def backoff_seconds(monkeypatch):
    """The delays between retries, which are recorded in place of sleeping."""
    delays = []
    monkeypatch.setattr(directory.time, "sleep", delays.append)
    return delays


def count_events(location, *replicas, **transfers):
    try:
        file = InputFile(location, replicas=replicas)
        return reading.read_with_retries(
            file,
            None,
            TransferSettings(**transfers),
            lambda opened: len(reading.read_branch(opened["Events"], "event")),
        )
    finally:
        reading.close_file()


@pytest.mark.parametrize(
    ("server_name", "proxy_hosts", "expects_proxy"),
    [("grid", (), True), ("public", (), False), ("public", ("127.0.*",), True), ("public", ("*.invalid",), False)],
)
def test_proxy_is_presented_only_to_grid_and_listed_servers(
    create_context, responses, server_name, proxy_hosts, expects_proxy
):
    with serve_responses(responses, create_context(server_name)) as server:
        assert count_events(f"{server.url}/a.root", proxy_hosts=proxy_hosts, retries=0) == 10
    assert set(map(bool, server.client_certificates)) == {expects_proxy}


def test_proxy_is_not_presented_after_redirection_to_public_server(create_context, responses):
    with (
        serve_responses(responses, create_context("public")) as target,
        serve_responses({"/a.root": f"{target.url}/a.root"}, create_context("grid", ssl.CERT_REQUIRED)) as door,
    ):
        assert count_events(f"{door.url}/a.root", retries=0) == 10
    assert set(map(bool, door.client_certificates)) == {True}
    assert set(map(bool, target.client_certificates)) == {False}


def test_untrusted_server_gets_no_request_even_if_listed(create_context, responses):
    with serve_responses(responses, create_context("untrusted")) as server:
        for proxy_hosts in ((), ("127.0.0.1",)):
            with pytest.raises(BadFileError, match="certificate verify failed"):
                count_events(f"{server.url}/a.root", proxy_hosts=proxy_hosts, retries=0)
    assert server.requested_paths == []


def test_denied_access_names_expired_proxy(create_context, responses, tmp_path, backoff_seconds):
    write_credential(tmp_path / "proxy", "proxy", hours=-1)
    with (
        serve_responses(responses, create_context("grid")) as server,
        pytest.raises(BadFileError, match=r"HTTP 403.*has expired"),
    ):
        count_events(f"{server.url}/denied.root")
    assert backoff_seconds == []


def test_missing_file_is_not_retried(responses, backoff_seconds):
    with serve_responses(responses) as server:
        assert count_events(f"{server.url}/absent.root", f"{server.url}/a.root") == 10
        with pytest.raises(BadFileError, match=r"absent.root: there is no such file; .*other.root: there is no such"):
            count_events(f"{server.url}/absent.root", f"{server.url}/other.root")
    assert backoff_seconds == []


def test_only_transient_failure_is_retried(responses, backoff_seconds):
    with serve_responses(responses) as server, pytest.raises(BadFileError, match=r"no such file.*503"):
        count_events(f"{server.url}/absent.root", f"{server.url}/busy.root", retries=2)
    assert backoff_seconds == [1, 2]
    assert server.requested_paths.count("/absent.root") == 1
