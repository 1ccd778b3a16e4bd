"""tthcp, installed outside the checkout, runs the example and the tutorial."""

import json
import os
import re
import shutil
import subprocess
import sys
import venv

import pytest

from tests import support

pytestmark = [pytest.mark.install, pytest.mark.slow]


def run_command(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """A virtual environment in which tthcp is installed from a wheel, with no constraints file."""
    support.skip_unless(shutil.which("git") and (support.ROOT / ".git").exists(), "this is not a git checkout")
    support.skip_unless(os.environ.get("TTHCP_TEST_EVERYTHING"), "installing needs a package index; CI runs it")
    directory = tmp_path_factory.mktemp("install")
    run_command(sys.executable, "-m", "build", "--outdir", directory, support.ROOT)
    venv.create(directory / "env", with_pip=True)
    run_command(directory / "env/bin/python", "-m", "pip", "install", "--no-compile", next(directory.glob("*.whl")))
    return directory / "env"


def test_wheel_runs_the_example(environment, tmp_path):
    location = run_command(environment / "bin/python", "-c", "import reco; print(reco.__file__)", cwd=tmp_path)
    assert str(environment) in location
    assert run_command(environment / "bin/tthcp", cwd=tmp_path).endswith("output/report.html\n")
    assert json.loads((tmp_path / "output/dilepton/training.json").read_text())["gcn"]["auc"] > 0.7
    # Training differs in the last bits between processors. In the dilepton channel, a few simulated events of large
    # weight turn that into some degrees.
    expected_limits = {"dilepton": (48.5, 0.12), "diphoton": (33.3, 0.05), "combined": (31.0, 0.05)}
    for name, (expected_limit, tolerance) in expected_limits.items():
        fit = json.loads((tmp_path / f"output/{name}/fit.json").read_text())
        assert fit["expected"]["alpha_95_deg"][1] == pytest.approx(expected_limit, rel=tolerance)


def test_git_url_runs_the_tutorial(environment, tmp_path):
    # The wheel has shown that the metadata resolve to working dependencies, so those stay. So do its compiled kernels,
    # which numba accepts if the sources have their old modification times. Their names hold a digest of the sources.
    site_packages = next(environment.glob("lib/*/site-packages"))
    modification_times = {path: path.stat().st_mtime_ns for path in site_packages.glob("reco/**/*.py")}
    shutil.copytree(
        site_packages / "reco", tmp_path / "kernels", ignore=shutil.ignore_patterns("*.py", "*.pyc", "*.npz")
    )
    pip = environment / "bin/python", "-m", "pip"
    run_command(*pip, "install", "--no-deps", "--force-reinstall", f"git+{support.ROOT.as_uri()}")
    assert "git+file://" in run_command(*pip, "freeze")
    shutil.copytree(tmp_path / "kernels", site_packages / "reco", dirs_exist_ok=True)
    for path, modification_time in modification_times.items():
        os.utime(path, ns=(modification_time, modification_time))
    run_tutorial(environment / "bin/tthcp", tmp_path)


def run_tutorial(command, directory):
    """Run the tutorial's commands unchanged, after writing the files that it shows."""
    (directory / "configs").symlink_to(support.ROOT / "configs")
    script = "set -e\n"
    for kind, text in re.findall(r"```(sh|yaml)\n(.*?)```", (support.ROOT / "docs/tutorial.md").read_text(), re.DOTALL):
        script += text if kind == "sh" else f"cat > {text.split()[1]} <<'END'\n{text}END\n"
    stdout = run_command(
        "bash", "-c", script, cwd=directory, env=os.environ | {"PATH": f"{command.parent}:{os.environ['PATH']}"}
    )
    assert "setting.selection.met" in stdout
    assert [stdout.count(f"{stage}: up to date") for stage in ("process", "train", "infer", "fit")] == [1, 1, 1, 0]
    assert "ttbb_shape" in (directory / "tutorial/second/dilepton/combine/datacard.txt").read_text()
    assert (directory / "tutorial/datacard.tar.gz").stat().st_size > 1000
