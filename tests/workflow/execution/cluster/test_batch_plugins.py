import os
import shutil

import pytest

from tests import plugin_example, support

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("services", "grid_proxy")]


def test_condor_workers_run_a_plugin_that_they_cannot_see(run_tthcp, write_plugin, tmp_path):
    plugin = write_plugin(plugin_example.SOURCE)
    arguments = ["process", "--datasets", plugin_example.write_datasets(tmp_path), "--plugin", plugin]
    arguments += ["--chunksize", 400, "--set", "dilepton.models=[]", f"sites.condor.scratch={tmp_path}/scratch"]
    expected = run_tthcp(*arguments, output="iterative")
    assert expected.status == 0, expected.stderr

    temporary_directory = tmp_path / "tmp"
    temporary_directory.mkdir()
    options = ("--cluster", "condor", "--workers", 1, "--output", tmp_path / "condor")
    driver = support.start_command(*arguments, *options, env=os.environ | {"TMPDIR": str(temporary_directory)})
    # The driver creates its output directory after it has loaded the plugin, and before it submits a job.
    support.wait_until(lambda: (tmp_path / "condor").exists() or driver.poll() is not None)
    (snapshot,) = temporary_directory.glob("tthcp-plugin-*")
    shutil.rmtree(snapshot)
    plugin.unlink()
    support.wait_for_exit(driver)
    support.assert_same_results(expected.output, tmp_path / "condor")
