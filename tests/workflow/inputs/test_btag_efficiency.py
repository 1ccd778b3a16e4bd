"""The b-tag measurement on each dataset."""

import json

import pytest

from tests import support


@pytest.mark.slow
def test_measurement_on_workers_matches_local_measurement(small_datasets, run_tthcp, tmp_path):
    entry = json.loads(small_datasets.read_text())["ttbb"]
    dataset_list = support.write_dataset_list(tmp_path, {f"sample{index}": entry for index in range(5)})
    arguments = ("process", "--datasets", dataset_list, "--set", "era=example")
    support.wait_for_exit(support.start_command(*arguments, "--workers", 2, "--output", tmp_path / "pool"))
    support.assert_same_results(run_tthcp(*arguments).output, tmp_path / "pool")
