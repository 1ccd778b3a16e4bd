"""An output directory behind XRootD remembers its analysis, and loses no file."""

import pytest

from tests import support

pytestmark = pytest.mark.slow


def test_remote_directory_continues_without_losing_files(small_datasets, xrootd):
    def run_command(*arguments, status=0):
        return support.wait_for_exit(support.start_command(*arguments, "--output", f"{xrootd.url}/out"), status)

    output = xrootd.data / "out"
    axes = "dilepton.fit.axes=[{observable: m_higgs, edges: [0, 125, 400]}]"
    run_command("fit", "--datasets", small_datasets, "--set", axes, "statistics.luminosities=[]", "bins=2")
    with (output / "dilepton/combine/datacard.txt").open("a") as datacard:
        datacard.write("user_line lnN 1.05\n")
    before = support.read_visible_files(output)
    assert "--overwrite" in run_command("process", support.EXAMPLE / "ttjj.root", status=1)
    assert "no fit is possible" in run_command("fit", "--set", "dilepton.selection.met=9000", status=1)
    assert support.read_visible_files(output) == before
    assert "process: up to date" in run_command("fit", "--set", "uncertainties.background=0.05")
    (backup,) = output.glob("previous/*/dilepton/combine/datacard.txt")
    assert "user_line" in backup.read_text()
    assert "1.05" in (output / "dilepton/combine/datacard.txt").read_text()
