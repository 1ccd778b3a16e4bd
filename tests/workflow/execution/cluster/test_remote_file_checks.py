"""The checks of many files behind XRootD."""

import shutil

import pytest

from configs.settings import Settings
from tthcp.executors import FuturesExecutor
from workflow.inputs import datasets, file_checks, preprocess, reading
from workflow.inputs.input_cache import InputCache

pytestmark = pytest.mark.slow


def test_workers_check_files_once_and_a_replaced_file_again(small_datasets, xrootd, monkeypatch):
    file_count = file_checks.MAX_FILES_ON_DRIVER + 3
    for index in range(file_count):
        shutil.copy(small_datasets.with_name("ttbb0.root"), xrootd.data / f"{index}.root")
    dataset_list = datasets.parse_file_names([f"{xrootd.url}/{index}.root" for index in range(file_count)])
    cache = InputCache()
    executor = FuturesExecutor(1)
    driver_reads = []
    read_file = preprocess._read_file

    def record_read(builder, transfers, request):
        driver_reads.append(request[0].location.rpartition("/")[2])
        return read_file(builder, transfers, request)

    def collect_weight_sums():
        metadata = file_checks.collect_metadata(dataset_list, "dilepton", Settings(), cache=cache, executor=executor)
        reading.close_file()
        return [file.runs.weight_sum for file in metadata["input"]]

    monkeypatch.setattr(preprocess, "_read_file", record_read)
    try:
        assert collect_weight_sums() == [50] * file_count
        assert driver_reads == ["0.root"]
        shutil.copy(small_datasets.with_name("ttbb1.root"), xrootd.data / "new.root")
        (xrootd.data / "new.root").replace(xrootd.data / "1.root")
        assert collect_weight_sums() == [50, 51] + [50] * (file_count - 2)
        assert driver_reads == ["0.root", "1.root"]
    finally:
        executor.close()
