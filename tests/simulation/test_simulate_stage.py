"""Tests of the `simulate` stage, with fake generators."""

import os
import signal
import sys

import awkward as ak
import numpy as np
import psutil
import pytest
import uproot

from configs.simulation import SimulationSettings
from processors.channels import DILEPTON
from simulation.jobs import plan_datasets
from simulation.processes import get_generator_setup
from tests import support

pytestmark = pytest.mark.slow

# Appends its seed to the file `seeds`. The file `behaviour` selects a failure mode.
FAKE_MADGRAPH = """
import gzip, os, pathlib, re, subprocess, sys, time
prefix = pathlib.Path(sys.argv[0]).parents[1]
card = open("madgraph.txt").read()
event_count = int(re.search(r"nevents (\\d+)", card)[1])
behaviour = (prefix / "behaviour").read_text()
print(re.search(r"iseed (\\d+)", card)[1], file=open(prefix / "seeds", "a"), flush=True)
if "hang" in behaviour:
    print(subprocess.Popen(["sleep", "100"]).pid, file=open(prefix / "child_pid", "a"), flush=True)
    time.sleep(100)
if ("fail" in behaviour and "t t~ j j" in card) or f"iseed {behaviour}\\n" in card:
    sys.exit("injected failure")
print("Cross-section :   2 +- 0.02 pb")
for run_name in ("run", "run_decayed_1"):
    os.makedirs(f"process/Events/{run_name}")
    weight = 3.0 if "inconsistent" in behaviour else 2.0
    with gzip.open(f"process/Events/{run_name}/unweighted_events.lhe.gz", "wt") as file:
        file.write(f"<event>\\n 5 1 {weight} 0\\n</event>\\n" * event_count)
"""
FAKE_DELPHES = """
import sys, awkward, uproot
event_count = open("events.lhe").read().count("<event>")
collections = {
    "Event": awkward.Array([[{"Number": number, "Weight": 1.0}] for number in range(event_count)]),
    "Jet": awkward.Array([[{"PT": 50.0, "Eta": 0.0, "Flavor": 21, "BTag": 0}]] * event_count),
}
with uproot.recreate(sys.argv[3]) as file:
    types = {name: objects.type.content for name, objects in collections.items()}
    file.mktree("Delphes", types, field_name=lambda name, field: f"{name}.{field}").extend(collections)
"""
DELPHES_CARD = "set ExecutionPath {\n Jets\n}\nmodule EnergyScale JetEnergyScale {\n set InputArray Jets/jets\n}\n"
THREE_JOBS = ["simulation.events={tth: 20, ttbb: 0, ttjj: 10}", "simulation.events_per_job=10"]


@pytest.fixture
def fake_prefix(tmp_path):
    """The directory of a fake installation of the generators."""
    contents = {
        "bin/mg5_aMC": f"#!{sys.executable}{FAKE_MADGRAPH}",
        "bin/DelphesPythia8": f"#!{sys.executable}{FAKE_DELPHES}",
        "cards/delphes_card_HLLHC.tcl": DELPHES_CARD,
        "MG5_aMC/models/sm/restrict_default.dat": "6 173 # MT\n6 173 # ymt\n",
        **dict.fromkeys(("bin/python", "bin/gfortran", "bin/make", "behaviour", "seeds"), ""),
    }
    prefix = tmp_path / "generators"
    for name, text in contents.items():
        path = prefix / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    return prefix


@pytest.fixture
def run_simulate(fake_prefix, run_tthcp):
    def run_command(*arguments):
        return run_tthcp("simulate", "--set", f"simulation.generators={fake_prefix}", *THREE_JOBS, *arguments)

    return run_command


def read_used_seeds(fake_prefix):
    return (fake_prefix / "seeds").read_text().split()


def test_rerun_executes_only_incomplete_jobs(run_simulate, fake_prefix):
    (fake_prefix / "behaviour").write_text("fail")
    failed = run_simulate()
    failed.assert_user_error("job 0 of ttjj", "status 1", ".log")
    simulation_directory = failed.output / "dilepton/simulation"
    assert "injected failure" in next(simulation_directory.glob("ttjj/*.log")).read_text()
    assert not (simulation_directory / "datasets.json").exists()

    (fake_prefix / "behaviour").write_text("")
    resumed = run_simulate("--workers", 1)
    assert "3 job(s), 1 done before" in resumed.stdout
    datasets = resumed.read_json("simulation/datasets.json")
    assert datasets["ttjj"]["metadata"]["xsec"] == pytest.approx(2 * 0.2172**2)
    assert datasets["tth_bb"]["metadata"]["xsec"] == pytest.approx(2 * 0.2172**2 * 0.582)
    assert datasets["tth_bb"]["metadata"]["generation"]["undecayed_error_pb"] == pytest.approx(0.02 / np.sqrt(2))
    signal_paths = [simulation_directory / name for name in datasets["tth_bb"]["files"]]
    event_numbers = uproot.concatenate(dict.fromkeys(signal_paths, "Delphes"), ["Event.Number"])["Event.Number"]
    assert ak.ravel(event_numbers).to_list() == list(range(20))
    with uproot.open(simulation_directory / next(iter(datasets["ttjj"]["files"]))) as file:
        tags = ak.to_numpy(ak.ravel(file["Delphes"]["Jet.BTag"].array()))
        weights = ak.to_numpy(ak.ravel(file["Delphes"]["Event.Weight"].array()))
    np.testing.assert_allclose(weights, np.where(tags, 0.1 / 0.5, 0.9 / 0.5), rtol=1e-6)
    # The failed job ran twice with its original seed, and once with a new one.
    assert len(read_used_seeds(fake_prefix)) == 5
    assert len(set(read_used_seeds(fake_prefix))) == 4

    # A K-factor invalidates no job, but a corrupt file is regenerated.
    signal_paths[0].write_bytes(b"root")
    rescaled = run_simulate("simulation.k_factors.ttjj=2")
    assert "3 job(s), 2 done before" in rescaled.stdout
    assert rescaled.read_json("simulation/datasets.json")["ttjj"]["metadata"]["xsec"] == pytest.approx(4 * 0.2172**2)

    # A run with another seed preserves the existing files.
    assert "0 done before" in run_simulate("simulation.seed=1", "simulation.events.tth=0").stdout
    dry_run = run_simulate("simulation.events.tth=30", "--dry-run")
    assert dry_run.status == 0
    signal_row = next(line for line in dry_run.stdout.splitlines() if "tth_bb" in line)
    assert signal_row.split()[-3:] == ["30", "3", "2"]


def test_failed_job_is_retried_with_new_seeds(run_simulate, fake_prefix):
    job = plan_datasets(get_generator_setup(DILEPTON), SimulationSettings())[0].jobs[1]
    failing_seed = job.cards["madgraph.txt"].split("iseed ")[1].split()[0]
    (fake_prefix / "behaviour").write_text(failing_seed)
    assert run_simulate("--executor", "dask", "--workers", 1).status == 0
    assert len(set(read_used_seeds(fake_prefix))) == 4


def test_inconsistent_cross_section_is_rejected(run_simulate, fake_prefix):
    (fake_prefix / "behaviour").write_text("inconsistent")
    run_simulate().assert_user_error("mean event weight is 3 pb", "cross section is 2 pb")


@pytest.mark.parametrize(("signal_number", "exit_status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_generators_exit_when_run_is_signalled(fake_prefix, tmp_path, signal_number, exit_status):
    (fake_prefix / "behaviour").write_text("hang")
    arguments = ["--output", tmp_path / "output", "--workers", 1, "--set", f"simulation.generators={fake_prefix}"]
    process = support.start_command("simulate", *arguments, *THREE_JOBS, env=os.environ | {"TMPDIR": str(fake_prefix)})
    pid_path = fake_prefix / "child_pid"
    child_pid = int(support.wait_until(lambda: pid_path.exists() and pid_path.read_text()))

    process.send_signal(signal_number)

    support.wait_until(
        lambda: not psutil.pid_exists(child_pid) or psutil.Process(child_pid).status() == "zombie", timeout_seconds=20
    )
    support.wait_for_exit(process, exit_status)
    assert len(read_used_seeds(fake_prefix)) == 1


def test_missing_generators_are_reported(run_simulate, tmp_path):
    missing_prefix = tmp_path / "missing"
    override = f"simulation.generators={missing_prefix}"
    run_simulate(override).assert_user_error("not installed", f"-m simulation.install {missing_prefix}")
    assert "not installed" in run_simulate(override, "--dry-run").stdout


def test_invalid_settings_are_rejected(run_simulate, tmp_path):
    run_simulate("simulation.events={tth: 0, ttjj: 0}").assert_user_error("no events")
    run_simulate("simulation.angles=[45, 45.0]").assert_user_error("twice")
    run_simulate(f"simulation.card={tmp_path / 'none.tcl'}").assert_user_error("simulation.card", "none.tcl")
