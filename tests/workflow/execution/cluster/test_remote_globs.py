"""Glob patterns in XRootD URLs."""

import pytest

from configs.errors import UserError
from configs.settings import Settings
from workflow.inputs import datasets, preprocess, reading

pytestmark = pytest.mark.slow


def test_xrootd_glob_matches_remote_files(small_datasets, xrootd):
    xrootd.serve_datasets(small_datasets)
    (dataset,) = datasets.parse_file_names([f"{xrootd.url}/store/ttbb*.root:Events"])
    assert dataset.files == tuple(
        datasets.InputFile(f"{xrootd.url}/store/ttbb{index}.root", "Events") for index in (0, 1)
    )
    local_file = datasets.InputFile(str(small_datasets.with_name("ttbb0.root")))
    remote, local = (
        preprocess.read_file_metadata("dilepton", Settings(), (file, dataset.metadata))
        for file in (dataset.files[0], local_file)
    )
    reading.close_file()
    assert remote.content_digest == local.content_digest
    with pytest.raises(UserError, match="no file matches"):
        datasets.parse_file_names([f"{xrootd.url}/store/absent*.root"])
