"""Runs on real HTCondor and Slurm pools."""

import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from reco.dilepton import calibration
from tests import support
from tests.workflow.execution.cluster.conftest import PROCESS_ARGUMENTS, is_listening
from tthcp import PACKAGES

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("services", "grid_proxy")]


def list_queued_jobs():
    """Return the IDs of the jobs in the queues of both batch systems."""
    condor = ["condor_q", "-constraint", "JobStatus != 3", "-af", "ClusterId"]
    return [
        job
        for command in (condor, ["squeue", "-h", "-o", "%i"])
        for job in subprocess.check_output(command, text=True).split()
    ]


def list_workers():
    command_lines = {process: process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"])}
    return [process for process, argv in command_lines.items() if argv[1:2] == ["-m"] and "--preload" in argv]


@pytest.fixture(autouse=True)
def assert_clean_shutdown(services, tmp_path):
    yield
    try:
        support.wait_until(lambda: not list_queued_jobs() and not list_workers(), 40)
        assert not list((tmp_path / "scratch").glob("*"))
    finally:
        subprocess.run(["condor_rm", "-all"], capture_output=True, check=False)


@pytest.fixture
def lxplus(small_datasets, xrootd, tmp_path):
    """Arguments for the preset with only its paths changed, and its output on EOS. The input is on the grid."""
    config = tmp_path / "site.yaml"
    config.write_text(
        f"sites:\n  lxplus:\n    scratch: {tmp_path}/scratch\n"
        f"    remote_paths:\n      /eos/user/: {xrootd.url}/eos/user/\n"
    )
    options = (
        "--executor",
        "dask",
        "--cluster",
        "lxplus",
        "--config",
        config,
        "--datasets",
        xrootd.serve_datasets(small_datasets),
        "--workers",
        2,
    )
    return (*options, "--output", "/eos/user/a/out"), xrootd.data / "eos/user/a/out"


def test_lxplus_matches_iterative_run_with_private_keys(lxplus, reference_output, tmp_path, grid_proxy):
    options, output = lxplus
    driver = support.start_command(*PROCESS_ARGUMENTS[1:], *options, "--set", "plots.observables=[met]")
    support.wait_until(lambda: support.count_checkpoints(output))
    worker = list_workers()[0]
    job_directory = next((tmp_path / "scratch").iterdir())
    proxy = Path(worker.environ()["X509_USER_PROXY"])
    assert proxy.read_bytes() == grid_proxy.read_bytes()
    assert not any(
        path.stat().st_mode & 0o077
        for path in (job_directory, *job_directory.glob("*.pem"), *proxy.parent.glob("*.pem"))
    )
    ports = [connection.laddr.port for connection in worker.net_connections() if connection.status == "LISTEN"]
    assert any(10000 <= port <= 10100 for port in ports)
    job_ad = subprocess.check_output(["condor_q", "-long"], text=True)
    assert 'JobFlavour = "longlunch"' in job_ad
    context_without_keys = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context_without_keys.check_hostname = False
    context_without_keys.verify_mode = ssl.CERT_NONE
    for port in (8786, min(ports)):
        with (
            socket.create_connection(("127.0.0.1", port), 20) as connection,
            context_without_keys.wrap_socket(connection) as tls_socket,
        ):
            try:
                assert tls_socket.recv(1) == b""
            except ssl.SSLError, ConnectionResetError:
                continue
    stdout = support.wait_for_exit(driver)
    assert "PRIVATE KEY" not in stdout + job_ad
    support.assert_same_results(reference_output, output)
    assert (output / "report.html").exists()
    assert (output / "dilepton/combine/datacard.txt").exists()


def test_results_survive_infrastructure_failures(lxplus, small_datasets, run_tthcp, xrootd):
    options, output = lxplus
    arguments = "process", "--chunksize", 6
    reference_output = run_tthcp(*arguments, "--datasets", small_datasets, output="reference").output
    driver = support.start_command(*arguments, *options)
    support.wait_until(lambda: len(list_workers()) == 2 and support.count_checkpoints(output) > 20)
    list_workers()[0].kill()
    support.wait_until(lambda: support.count_checkpoints(output) > 80)
    xrootd.stop()
    with pytest.raises(subprocess.TimeoutExpired):
        driver.wait(4)
    staged_count = support.count_checkpoints(output)
    xrootd.start()
    support.wait_until(lambda: support.count_checkpoints(output) > staged_count + 10)
    # Without the server, removed jobs can't finish the work in the seconds that they take to end.
    xrootd.stop()
    assert 0 < support.count_checkpoints(output) < 400
    removed = list_workers()
    for job in list_queued_jobs():
        subprocess.run(["condor_rm", job], capture_output=True, check=False)
    support.wait_until(lambda: not set(removed) & set(list_workers()))
    xrootd.start()
    support.wait_for_exit(driver)
    support.assert_same_results(reference_output, output)


def test_rerun_resumes_after_driver_is_killed(lxplus, reference_output):
    options, output = lxplus
    driver = support.start_command(*PROCESS_ARGUMENTS, *options)
    support.wait_until(lambda: support.count_checkpoints(output) >= 5)
    driver.kill()
    support.wait_for_exit(driver, -signal.SIGKILL)
    assert " 0 done before" not in support.wait_for_exit(support.start_command(*PROCESS_ARGUMENTS, *options))
    support.assert_same_results(reference_output, output)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_removes_jobs(lxplus, signal_number):
    options, _ = lxplus
    driver = support.start_command(*PROCESS_ARGUMENTS, *options)
    support.wait_until(list_workers if signal_number == signal.SIGINT else list_queued_jobs)
    driver.send_signal(signal_number)
    assert "interrupted" in support.wait_for_exit(driver, 130)
    assert not is_listening(8786)


def build_site_arguments(tmp_path, small, system, *settings):
    site = [f"sites.mine.{setting}" for setting in (f"system={system}", f"scratch={tmp_path}/scratch", *settings)]
    return "--cluster", "mine", "--workers", 2, "--datasets", small, "--set", *site


@pytest.mark.parametrize("system", ["condor", "slurm"])
def test_rerun_completes_after_full_disk(system, reference_output, small_datasets, tmp_path):
    disk = Path(os.environ["TTHCP_TEST_SMALL_DISK"])
    output = disk / f"a b $({system})"
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 1_500_000))
    command = *PROCESS_ARGUMENTS, *build_site_arguments(tmp_path, small_datasets, system), "--output", output
    try:
        assert "No space left on device" in support.wait_for_exit(support.start_command(*command), 1)
    finally:
        (disk / "filler").unlink()
    assert not support.read_result_files(output)
    assert " 0 done before" not in support.wait_for_exit(support.start_command(*command))
    support.assert_same_results(reference_output, output)


def test_documented_batch_toys_match_iterative_run(run_tthcp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    support.link_documented_files(tmp_path)
    (arguments,) = support.list_documented_commands("docs/statistics.md")
    overrides = "--set", "statistics.toys=250", "systematics.enabled=false"
    support.wait_for_exit(
        support.start_command(*arguments, "--workers", 2, *overrides, f"sites.condor.scratch={tmp_path}/scratch")
    )
    iterative_fit = run_tthcp("fit", "--datasets", "samples.json", *overrides, output="iterative").read_json("fit.json")
    assert (
        json.loads((tmp_path / "output/dilepton/fit.json").read_text())["expected"]["toys"]
        == iterative_fit["expected"]["toys"]
    )


def test_documented_dry_run_prints_job_file(lxplus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    support.link_documented_files(tmp_path)
    (arguments,) = support.list_documented_commands("docs/clusters.md")
    # The example's files are in the checkout, which may be under /tmp.
    site = "--config", tmp_path / "site.yaml", "--set", "sites.lxplus.local_paths=[]"
    stdout = support.wait_for_exit(support.start_command(*arguments, *site))
    assert 'JobFlavour = "longlunch"' in stdout
    assert "output: root://127.0.0.1:" in stdout


def test_workers_use_driver_snapshot(small_datasets, run_tthcp, tmp_path):
    path = tmp_path / "calibration.npz"
    calibration.Calibration(calibration.load_bundled_calibration().folds[:1]).save(path)
    corrections = Path(shutil.copy(support.EXAMPLE / "corrections.json", tmp_path))
    assignments = f"dilepton.reconstruction.calibration={path}", "era=example", f"eras.example.directory={tmp_path}"
    reference_output = run_tthcp(
        "process", "--datasets", small_datasets, "--set", *assignments, output="reference"
    ).output
    for package in PACKAGES:
        shutil.copytree(support.ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("example"))
    source = tmp_path / "processors/dilepton/processor.py"
    source.write_text(source.read_text().replace('"no tau"', '"shipped"'))
    command = [
        sys.executable,
        shutil.copy(support.ROOT / "run.py", tmp_path),
        "process",
        *build_site_arguments(tmp_path, small_datasets, "condor"),
        *assignments,
    ]
    driver = subprocess.Popen(
        list(map(str, command)), cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    support.wait_until(list_queued_jobs)
    path.unlink()
    corrections.unlink()
    assert "shipped" in support.wait_for_exit(driver)
    for kind in ("events", "shifted_events"):
        np.testing.assert_equal(
            *(support.read_table(output, "ttbb", kind) for output in (reference_output, tmp_path / "output"))
        )


@pytest.mark.parametrize(
    ("system", "settings", "message"),
    [
        ("condor", ["directives={hold: true}"], "is held"),
        ("condor", ["directives={requirements: false}", "start_minutes=0.1"], "did not start"),
        ("condor", ["python=/no/python", "spool=true"], "/no/python"),
        ("slurm", ["python=/no/python"], "/no/python"),
        ("slurm", ["queue=none"], "refused a job: sbatch: error: invalid partition"),
        ("slurm", ["directives={hold: ''}"], "is held"),
    ],
)
def test_failing_jobs_stop_run_with_reason(system, settings, message, small_datasets, tmp_path):
    stdout = support.wait_for_exit(
        support.start_command(
            "process", *build_site_arguments(tmp_path, small_datasets, system, *settings), "--output", tmp_path / "out"
        ),
        1,
    )
    assert message in stdout.partition("tthcp: error:")[2]
    assert "sites.mine" in stdout


def test_unshared_output_directory_is_refused(small_datasets, tmp_path):
    (tmp_path / "private").mkdir()
    # The driver gets a private mount there, like a login node's /tmp.
    prefix = (
        "unshare",
        "--map-current-user",
        "--keep-caps",
        "--mount",
        "sh",
        "-c",
        f'mount -t tmpfs none {tmp_path}/private && exec "$@"',
        "-",
    )
    driver = support.start_command(
        "process",
        *build_site_arguments(tmp_path, small_datasets, "condor"),
        "--output",
        tmp_path / "private",
        prefix=prefix,
    )
    assert "can't reach the output directory" in support.wait_for_exit(driver, 1)
    assert not list((tmp_path / "private").iterdir())
