import logging
import subprocess
import sys

import pytest

from tests import support
from workflow import cli, stage_table
from workflow.stages import process_stage


def run_python(code):
    result = subprocess.run([sys.executable, "-c", code], cwd=support.ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def test_help_imports_no_library():
    run_python("import sys, tthcp.__main__, workflow.cli; assert not {'numpy', 'pydantic'} & set(sys.modules)")


@pytest.mark.slow
def test_launcher_imports_no_compiler():
    run_python(
        "import sys, workflow.cli.launch; from inference.input_settings import compute_calibration_digest;"
        "assert compute_calibration_digest(None);"
        "assert not {'numba', 'coffea', 'torch', 'uproot', 'awkward'} & set(sys.modules)"
    )


@pytest.mark.slow
def test_worker_modules_do_not_import_torch():
    modules = "workflow.execution.chunks, workflow.inputs.preprocess, processors.dilepton, processors.diphoton"
    run_python(f"import sys, {modules}; assert 'torch' not in sys.modules")


def test_help_lists_every_stage(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["--help"])
    stdout = capsys.readouterr().out
    assert all(f"  {name} " in stdout for name in stage_table.STAGES)


def test_repeated_option_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["--channel", "dilepton", "--channel", "diphoton"])
    assert "given twice" in capsys.readouterr().err


def test_unknown_channel_is_refused(run_tthcp):
    run_tthcp("--channel", "dilepon").assert_user_error("did you mean 'dilepton'")


def test_debug_prints_traceback_with_causes(small_datasets, run_tthcp, tmp_path, monkeypatch):
    stderr = run_tthcp("--config", tmp_path / "absent.yaml", "--debug").stderr
    assert "Traceback" in stderr
    assert "FileNotFoundError" in stderr
    monkeypatch.setattr(process_stage, "process_datasets", lambda _: 1 / 0)
    assert "test_main.py" in run_tthcp("process", "--datasets", small_datasets, "--debug").stderr


def test_quiet_prints_only_warnings(small_datasets, run_tthcp):
    result = run_tthcp("process", "--datasets", small_datasets, "--quiet", "--set", "diphoton.selection.b_tag=0.9")
    assert result.status == 0
    assert result.stdout.splitlines() == ["warning: --set has no effect on diphoton, which this run does not use"]
    assert result.stderr == ""
    assert not logging.getLogger("workflow").handlers


def test_verbose_explains_why_a_stage_runs_again(small_datasets, run_tthcp):
    assert "took" not in run_tthcp("process", "--datasets", small_datasets).stdout
    stdout = run_tthcp("process", "--verbose", "--set", "bins=3").stdout
    assert "process: its inputs, settings or code changed" in stdout
    assert "process: took" in stdout
