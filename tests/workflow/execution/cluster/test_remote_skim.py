"""A skim that workers write behind XRootD runs from there."""

import pytest

from tests import support

pytestmark = pytest.mark.slow


def test_remote_skim_gives_the_results_of_its_input(small_datasets, xrootd, run_tthcp, tmp_path):
    options = ("--datasets", xrootd.serve_datasets(small_datasets), "--executor", "dask", "--workers", 1)
    support.wait_for_exit(support.start_command("skim", *options, "--output", f"{xrootd.url}/out"))
    assert len(list(xrootd.data.glob("out/dilepton/skim/*/*.root"))) == 2
    skim_list = f"{xrootd.url}/out/dilepton/skim/datasets.json"
    support.wait_for_exit(support.start_command("process", "--datasets", skim_list, "--output", tmp_path / "actual"))
    expected = run_tthcp("process", "--datasets", small_datasets)
    support.assert_same_results(expected.output, tmp_path / "actual", rtol=1e-12)
