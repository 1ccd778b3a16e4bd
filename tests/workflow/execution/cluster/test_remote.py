"""Remote files, and a scheduler that the user started."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests import support
from tests.workflow.execution.cluster.conftest import PROCESS_ARGUMENTS, get_free_port, is_listening, write_certificate
from workflow.execution.cluster import factory

pytestmark = pytest.mark.slow

HTTPS_SERVER_SCRIPT = """
import asyncio, ssl, sys
from aiohttp import web
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
request_indices = iter(range(10**9))
context.load_cert_chain(sys.argv[1])
async def handle_request(request):
    if request.match_info["name"] == "stalls.root":
        await asyncio.sleep(600)
    if next(request_indices) in (0, 30):
        return web.Response(status=503)
    return web.FileResponse(sys.argv[2] + "/" + request.match_info["name"])
application = web.Application()
application.router.add_get("/{name}", handle_request)
web.run_app(application, host="127.0.0.1", port=int(sys.argv[3]), ssl_context=context)
"""


@contextmanager
def run_server(*arguments, port=None, **options):
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as process:
        try:
            support.wait_until(lambda: port is None or is_listening(port), 30)
            yield process
        finally:
            process.kill()


def test_https_input_survives_server_failures(small_datasets, reference_output, tmp_path):
    port = get_free_port()
    certificate_path = write_certificate(tmp_path / "server.pem", 1)
    datasets = json.loads(small_datasets.read_text())
    for dataset in datasets.values():
        dataset["files"] = {f"https://127.0.0.1:{port}/{Path(file).name}": "Events" for file in dataset["files"]}
    first_url, second_url = datasets["ttbb"]["files"]
    datasets["ttbb"]["files"] = {
        first_url: "Events",
        f"https://127.0.0.1:{port}/stalls.root": {"replicas": [second_url]},
    }
    command = (
        *PROCESS_ARGUMENTS,
        "--datasets",
        support.write_dataset_list(tmp_path, datasets),
        "--set",
        "transfers.timeout=1",
        "--output",
        tmp_path / "out",
    )
    with run_server("-c", HTTPS_SERVER_SCRIPT, certificate_path, small_datasets.parent, port, port=port):
        assert "can't read https" in support.wait_for_exit(
            support.start_command(*command, "--set", "transfers.retries=0"), 1
        )
        support.wait_for_exit(
            support.start_command(*command, env=os.environ | {"SSL_CERT_FILE": str(certificate_path)})
        )
    support.assert_same_results(reference_output, tmp_path / "out")


def test_logical_names_resolve_at_reachable_redirector(small_datasets, reference_output, xrootd, tmp_path):
    dead_url = f"root://127.0.0.1:{get_free_port()}"
    settings = f"transfers={{timeout: 2, redirectors: ['{dead_url}', '{xrootd.url}']}}"
    command = (
        *PROCESS_ARGUMENTS,
        "--datasets",
        xrootd.serve_datasets(small_datasets, prefix=""),
        "--set",
        settings,
        "--output",
        f"{xrootd.url}/out",
    )
    support.wait_for_exit(support.start_command(*command))
    support.assert_same_results(reference_output, xrootd.data / "out")
    assert "up to date" in support.wait_for_exit(support.start_command(*command))
    support.wait_for_exit(support.start_command(*command, "--set", "luminosity=1"))
    assert len(list(xrootd.data.glob("out/dilepton/events/**/*.parquet"))) == 48


def test_unavailable_remote_location_is_refused(xrootd, tmp_path):
    options = "--set", "transfers={timeout: 2, retries: 1}", "--output"
    assert (
        "no such file"
        in support.wait_for_exit(support.start_command(f"{xrootd.url}/absent.root", *options, tmp_path), 1).lower()
    )
    xrootd.stop()
    assert "can't read root://" in support.wait_for_exit(
        support.start_command(f"{xrootd.url}/absent.root", *options, tmp_path), 1
    )
    assert "can't reach root://" in support.wait_for_exit(support.start_command(*options, f"{xrootd.url}/out"), 1)


def test_external_scheduler_serves_consecutive_runs(small_datasets, reference_output, tmp_path):
    port = get_free_port()
    address = f"tcp://127.0.0.1:{port}"
    loopback_options = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    entry = json.loads(small_datasets.read_text())["ttbb"]
    entries = {}
    for index in range(34):
        # A location is checked once, however many datasets list it.
        links = [tmp_path / f"{index}_{Path(file).name}" for file in entry["files"]]
        for link, file in zip(links, entry["files"], strict=True):
            link.symlink_to(file)
        entries[f"sample{index}"] = entry | {"files": links}
    long_list = support.write_dataset_list(tmp_path, entries)
    with (
        run_server("-m", "distributed.cli.dask_scheduler", "--port", port, *loopback_options, port=port, cwd=tmp_path),
        run_server(
            "-m", "distributed.cli.dask_worker", address, "--no-nanny", "--nthreads", 2, *loopback_options, cwd=tmp_path
        ),
    ):
        support.wait_for_exit(
            support.start_command(
                *PROCESS_ARGUMENTS, "--datasets", small_datasets, "--cluster", address, "--output", tmp_path / "out"
            )
        )
        stdout = support.wait_for_exit(
            support.start_command(
                "process", "--datasets", long_list, "--cluster", address, "--output", tmp_path / "long_list"
            )
        )
    support.assert_same_results(reference_output, tmp_path / "out")
    assert "files checked: 34 of 34" in stdout


def test_unreachable_scheduler_is_refused(run_tthcp, monkeypatch):
    monkeypatch.setattr(factory, "_CONNECT_TIMEOUT_SECONDS", 1)
    run_tthcp("process", "--cluster", f"tcp://127.0.0.1:{get_free_port()}").assert_user_error(
        "no Dask scheduler answers"
    )
