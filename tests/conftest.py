import fcntl
import json
import os
import textwrap
from dataclasses import dataclass
from pathlib import Path

import hypothesis
import numpy as np
import pytest

from configs.plugins import loading
from tests import support
from tools import nanoaod
from workflow import cli

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_directory():
    """The directory of the full samples and the public files."""
    directory = support.ROOT.parent / "shared"
    support.skip_unless(directory.is_dir(), f"the full samples and public files are not in {directory}")
    return directory


@pytest.fixture(scope="session")
def example_branches():
    """The branches and the Runs totals of the bundled dilepton samples, by name."""
    return {name: nanoaod.read_branches([support.EXAMPLE / f"{name}.root"]) for name in ("tth_bb", "ttbb", "ttjj")}


@pytest.fixture(scope="session")
def small_datasets(example_branches, tmp_path_factory):
    """A dataset list with two files of signal and two of background, each of 600 events."""
    directory = tmp_path_factory.mktemp("small")
    datasets = {}
    for name, metadata in (("tth_bb", support.SIGNAL), ("ttbb", support.BACKGROUND)):
        branches, _ = example_branches[name]
        files = {}
        for index in range(2):
            part = nanoaod.take_events(branches, slice(600 * index, 600 * (index + 1)))
            path = nanoaod.write_file(directory / f"{name}{index}.root", part, {"genEventSumw": 50.0 + index})
            files[str(path)] = "Events"
        datasets[name] = {"files": files, "metadata": metadata}
    return support.write_dataset_list(directory, datasets)


@pytest.fixture
def two_angle_datasets(example_branches, tmp_path):
    """A dataset list with signal samples at 0° and 90° alone, and a background."""
    branches, _ = example_branches["tth_bb"]
    datasets = {}
    for angle, rows in ((90, slice(1500)), (0, slice(1500, 3000))):
        part = nanoaod.take_events(branches, rows)
        if angle == 90:
            part["genWeight"] = part["genWeight"] * part["LHEReweightingWeight"][:, 0]
        file = nanoaod.write_file(tmp_path / f"{angle}.root", part, {"genEventSumw": float(np.sum(part["genWeight"]))})
        datasets[f"at_{angle}"] = {
            "files": [file],
            "metadata": support.BACKGROUND | {"xsec": 0.002 - angle / 90_000, "cp": {"angle": angle}},
        }
    datasets["ttbb"] = {"files": [support.EXAMPLE / "ttbb.root"], "metadata": support.BACKGROUND}
    return support.write_dataset_list(tmp_path, datasets)


@pytest.fixture(scope="session")
def example_output(tmp_path_factory):
    """The output directory of every stage on both channels' examples. Parallel test processes share it."""
    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base) / "example_output"
    with directory.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / "report.html").exists():
            assert cli.main(["--config", str(support.QUICK), "--output", str(directory)]) == 0
    return directory


@pytest.fixture
def write_plugin(tmp_path):
    """Return a function that writes a plugin after the usual imports, so that its own code starts at line 4."""

    def write_file(source, name="plugin.py"):
        path = tmp_path / "plugins" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("import awkward as ak\nimport numpy as np\nimport tthcp\n" + textwrap.dedent(source).lstrip())
        return path

    yield write_file
    loading.unload_plugins()


@dataclass
class CommandResult:
    status: int
    stdout: str
    stderr: str
    output: Path

    def read_json(self, name, channel="dilepton"):
        return json.loads((self.output / channel / name).read_text())

    @property
    def datasets(self):
        assert self.status == 0, self.stderr
        return self.read_json("summary.json")["datasets"]

    def assert_user_error(self, *words):
        assert self.status == 1
        assert self.stderr.count("tthcp: error:") == 1
        assert "Traceback" not in self.stderr
        for word in words:
            assert str(word) in self.stderr


@pytest.fixture
def run_tthcp(tmp_path, capsys):
    """Return a function that runs the command in this process."""

    def run_command(*arguments, output="output"):
        capsys.readouterr()
        status = cli.main([*support.build_command_line(arguments), "--output", os.path.join(tmp_path, output)])
        return CommandResult(status, *capsys.readouterr(), tmp_path / output)

    return run_command
