"""The checks before submission, which need no batch system."""

import socket

import pytest

from configs.settings import Settings
from tests import support
from tests.workflow.execution.cluster.conftest import get_free_port, write_certificate

LXPLUS_ARGUMENTS = "--executor", "dask", "--cluster", "lxplus", "--set", "sites.lxplus={host: 127.0.0.1, port: 0}"


def test_dry_run_prints_job_file_before_problems(run_tthcp, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        port = occupied_socket.getsockname()[1]
        run = run_tthcp(
            *LXPLUS_ARGUMENTS,
            f"sites.lxplus.port={port}",
            f"sites.lxplus.local_paths=[{tmp_path}]",
            "sites.lxplus.image=/cvmfs/an image",
            "--dry-run",
        )
    expected_fragments = (
        "tth_bb",
        "9,000",
        "condor_submit -spool",
        'MY.JobFlavour = "longlunch"',
        "MY.SendCredential = True",
        'MY.SingularityImage = "/cvmfs/an image"',
        "MY.IsDaskWorker = true",
        "--worker-port 10000:10100",
        "--tls-key",
        "A real run would stop",
        "condor_submit is not on the PATH",
        "kinit",
        f"port {port} is in use",
        "can't reach the output directory",
    )
    offsets = [run.stdout.index(fragment) for fragment in expected_fragments]
    assert offsets == sorted(offsets)
    assert run.status == 1
    assert not run.output.exists()


@pytest.mark.slow
def test_dry_run_counts_finished_chunks(small_datasets, run_tthcp, tmp_path):
    run_tthcp("process", "--datasets", small_datasets)
    run = run_tthcp("--datasets", small_datasets, "--dry-run")
    assert run.status == 0
    row = next(line for line in run.stdout.splitlines() if "ttbb" in line)
    assert row.split() == ["ttbb", "2", "1,200", "2", "2"]


def test_dry_run_reports_missing_input(run_tthcp, tmp_path):
    run = run_tthcp(tmp_path / "absent.root", "--cluster", "slurm", "--set", "sites.slurm.host=127.0.0.1", "--dry-run")
    assert run.status == 1
    assert run.stdout.index("#SBATCH") < run.stdout.index("absent.root")


@pytest.mark.parametrize(
    ("hours", "mode", "message"),
    [(None, 0, "no grid proxy"), (-1, 0o600, "has expired"), (1, 0o600, "expires in 1.0"), (9, 0o644, "chmod")],
)
def test_unusable_proxy_is_refused(run_tthcp, grid_proxy, hours, mode, message):
    grid_proxy.unlink()
    if hours:
        write_certificate(grid_proxy, hours).chmod(mode)
    run_tthcp(f"root://127.0.0.1:{get_free_port()}//store/a.root", *LXPLUS_ARGUMENTS).assert_user_error(message)


@pytest.mark.parametrize(
    ("path", "expected_url"),
    [
        *(
            (f"/eos/{directory}/bob/x/out", "root://eosuser.cern.ch//eos/user/b/bob/x/out")
            for directory in ("user/b", "home-b", "home-io3/b", "home-i01/b", "home/b")
        ),
        *(
            (f"/eos/{directory}/cms-tth", "root://eosproject.cern.ch//eos/project/c/cms-tth")
            for directory in ("project/c", "project-c", "project-i00/c")
        ),
        ("/eos/cms/store/a.root", "root://eoscms.cern.ch//eos/cms/store/a.root"),
        ("/eos/homework/a.root", "/eos/homework/a.root"),
    ],
)
def test_eos_paths_become_urls(path, expected_url):
    site = Settings().sites["lxplus"]
    assert site.to_worker_location(path) == expected_url
    assert site.to_worker_location(str(support.EXAMPLE)) == str(support.EXAMPLE)
