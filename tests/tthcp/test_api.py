import inspect
import os
import subprocess
import sys

import pytest

import tthcp as api
from tests import support
from workflow import cli


@pytest.mark.slow
@pytest.mark.parametrize("name", api.__all__)
def test_public_name_has_a_full_docstring(name):
    public_object = getattr(api, name)
    docstring = inspect.getdoc(public_object)
    assert docstring.partition("\n")[0].endswith(".")
    if inspect.isfunction(public_object):
        assert "Args:" in docstring
        for parameter in inspect.signature(public_object).parameters:
            assert f"{parameter}:" in docstring or f"{parameter}," in docstring


@pytest.mark.parametrize("command", [["-m", "tthcp", "--help"], ["-c", "import workflow; workflow.events"]])
@pytest.mark.parametrize("path", ["models/__init__.py", "stats.py"])
def test_hidden_package_is_named(tmp_path, path, command):
    (tmp_path / path).parent.mkdir(exist_ok=True)
    (tmp_path / path).touch()
    environment = os.environ | {"PYTHONPATH": str(support.ROOT)}
    result = subprocess.run(
        [sys.executable, *command], cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 1
    assert f"{path} hides tthcp's own package" in result.stderr


def test_command_continues_what_process_datasets_started(small_datasets, tmp_path, capsys):
    assignments = ["dilepton.selection.met=45", "eras.2018.streams.EGamma=null", "networks.mlp={kind: optimal}"]
    store = api.process_datasets(small_datasets, tmp_path, api.load_settings(assignments=assignments))
    assert store.summary.settings["selection"]["met"] == 45
    event_count = sum(len(batch["m_tt"]) for batch in store.iter_batches("ttbb", ["m_tt"]))
    assert event_count == len(support.read_table(tmp_path, "ttbb")["event"]) > 0
    assert cli.main(["process", "--output", str(tmp_path)]) == 0
    assert "process: up to date" in capsys.readouterr().out
