import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from configs import settings
from processors.channels import CHANNELS
from stats import fit_checks
from tests.support import QUICK, ROOT, link_documented_files, list_documented_commands, read_table
from workflow import cli
from workflow.execution.cluster.systems import BATCH_SYSTEMS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.fixture
def run_python_example(monkeypatch, capsys, tmp_path):
    """Run a block of python.md by its index, and return its variables and its output."""
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    monkeypatch.chdir(tmp_path)

    def run(index):
        variables = {}
        exec(find_code_blocks("python.md", "python")[index], variables)
        return variables, capsys.readouterr().out

    return run


def test_every_python_example_has_a_test():
    assert len(find_code_blocks("python.md", "python")) == 6


@pytest.mark.slow
def test_readers_example_agrees_between_events_and_histogram(run_python_example, example_output, tmp_path):
    (tmp_path / "output").symlink_to(example_output)
    variables, _ = run_python_example(0)
    assert len(variables["events"]) == len(read_table(example_output, "ttbb")["event"])
    shifted_yield = variables["frame"].groupby("process").weight.sum()["ttbb"]
    assert variables["histogram"]["ttbb", "jes_exampleUp", :].sum(flow=True).value == pytest.approx(shifted_yield)
    assert variables["model"].name == "optimal"


@pytest.mark.slow
def test_events_example_prints_the_stored_yield(run_python_example, example_output, tmp_path):
    (tmp_path / "output").symlink_to(example_output)
    _, stdout = run_python_example(1)
    is_selected = read_table(example_output, "tth_bb", "scores/events")["optimal_even"] > -2
    expected = read_table(example_output, "tth_bb")["weight_odd"][is_selected].sum()
    assert float(re.search(r"(\S+) events at 90°", stdout)[1]) == pytest.approx(expected)


def test_solver_example_puts_the_w_on_its_mass_shell(run_python_example):
    variables, stdout = run_python_example(2)
    w = variables["lep_plus"][0] + variables["nu"][0, 0]
    assert np.sqrt(w[0] ** 2 - (w[1:] ** 2).sum()) == pytest.approx(80.4)
    assert "[ True]" in stdout


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Missing cross-reference")
def test_runner_example_selects_the_reference_count(run_python_example):
    variables, _ = run_python_example(3)
    assert variables["sums"]["tth_bb"].cutflow.steps["selected"][0] == 3081


def test_fit_example_matches_the_gaussian_approximation(run_python_example):
    _, stdout = run_python_example(4)
    low, high = map(float, re.findall(r"-?\d+\.\d+", stdout))
    rng = np.random.default_rng(0)
    even, odd, background = (
        np.histogram(rng.normal(centre, 1, 50_000).clip(-2, 2), 8, (-2, 2))[0] * total / 50_000
        for centre, total in ((0, 400), (1, 170), (-1, 2000))
    )
    difference = np.sin(np.radians(high)) ** 2 * (odd - even)
    variance = even + background + difference * 2 / 3 + background * 2000 / 50_000
    covariance = np.diag(variance) + np.log(1.2) ** 2 * np.outer(background, background)
    assert low == pytest.approx(-high)
    assert difference @ np.linalg.solve(covariance, difference) == pytest.approx(3.84, rel=0.05)


@pytest.mark.slow
def test_library_example_gives_the_interval_of_the_command(run_python_example, run_tthcp):
    variables, _ = run_python_example(5)
    expected = run_tthcp("fit", "--channel", "dilepton", "--set", "statistics.luminosities=[]").read_json("fit.json")[
        "expected"
    ]
    assert list(variables["result"].expected.kappa_fixed.intervals[68]) == expected["alpha_68_deg"]


@pytest.mark.slow
def test_statistics_table_of_calls_works_as_written(run_python_example):
    from stats import combine, export, intervals, results, toys, workspace
    from stats.likelihood import Likelihood
    from stats.measurement import Measurement

    variables, _ = run_python_example(4)
    model = variables["model"]
    likelihood = Likelihood(model)
    scan = intervals.scan(likelihood, 1.0)
    assert intervals.expected(model).interval(95) == pytest.approx(scan.interval(95))
    assert intervals.expected(model.scaled(4)).interval(95)[1] < scan.interval(95)[1]
    assert toys.calibrated(likelihood, scan, 1.0, 200, map_=map).interval(95) == pytest.approx(scan.interval(95), abs=5)
    measurement = Measurement(model, 3000)
    assert results.document(measurement)["expected"]["alpha_95_deg"] == pytest.approx(scan.interval(95))
    assert "ttbb_rate" in combine.datacard(combine.prepare(model), measurement.data)
    assert combine.shapes_file(combine.prepare(model), measurement.data).startswith(b"root")
    assert "ttbb_rate" in str(workspace.workspace(export.prepare(model), measurement.data))


@pytest.mark.slow
def test_network_examples_train_a_registered_kind(example_output, tmp_path):
    library_example, kind_example = find_code_blocks("networks.md", "python")
    assignments = '"dilepton.models=[mlp]", "networks.mlp.epochs=2"'
    assert assignments in library_example
    linear_assignments = '"dilepton.models=[mlp]", "networks.mlp={kind: logistic, epochs: 2}", "training.folds=2"'
    (tmp_path / "output").symlink_to(example_output)
    script = library_example + kind_example + library_example.replace(assignments, linear_assignments)
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    stdout = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    mlp_auc, _, logistic_auc, mean_score = map(float, stdout.split())
    assert mlp_auc > 0.7
    assert mlp_auc > logistic_auc
    assert 0 < mean_score < 1


@pytest.mark.parametrize(
    "page", ["clusters", "statistics", "corrections", "jets", "data", "extending", "networks", "opendata"]
)
def test_config_examples_are_valid(page, tmp_path):
    for block in find_code_blocks(f"{page}.md", "yaml"):
        (tmp_path / "config.yaml").write_text(block)
        loaded = settings.load(tmp_path / "config.yaml")
        assert loaded != settings.Settings()
        for name, channel in CHANNELS.items():
            fit_checks.check_settings(channel.add_network_outputs(loaded), loaded.select_channel(name))


# These need generators, servers, an installation or minutes, so other tests run their commands.
PAGES_TESTED_ELSEWHERE = {"opendata.md", "simulation.md", "clusters.md", "tutorial.md", "papers.md", "plugins.md"}
# Their commands say nothing of the networks, whose training would take most of the time.
PAGES_WITHOUT_NETWORKS = {"README.md", "running.md", "physics.md"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name not in PAGES_TESTED_ELSEWHERE and list_documented_commands(page)],
    ids=lambda page: page.name,
)
def test_documented_commands_succeed(page, example_output, tmp_path, monkeypatch, capsys):
    """With short training. Those for a batch system stop at their plan, and the cluster tests run them in full."""
    monkeypatch.setattr("inference.calibration.FOLDS", 2)
    monkeypatch.chdir(tmp_path)
    link_documented_files(tmp_path)
    (tmp_path / "bin").mkdir()
    for command in ("klist", *BATCH_SYSTEMS["condor"].commands):  # a dry run only looks for them
        (tmp_path / "bin" / command).symlink_to(shutil.which("true"))
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    assignments = ["plots.observables=[m_higgs]"]
    if page.name in PAGES_WITHOUT_NETWORKS:
        assignments += ["dilepton.models=[]", "diphoton.models=[]"]
    for arguments in list_documented_commands(page):
        if "training.load=output" in arguments:
            shutil.rmtree("output")
            shutil.copytree(example_output, "output")
        dry_run = []
        if "--cluster" in arguments:
            dry_run = ["--dry-run", "--set", "sites.lxplus={port: 0, local_paths: []}"]
        status = cli.main([*arguments, "--config", str(QUICK), *dry_run, "--set", *assignments])
        captured = capsys.readouterr()
        assert status == 0, captured
        assert ("--- job file" in captured.out) == bool(dry_run)


def test_link_targets_exist():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
