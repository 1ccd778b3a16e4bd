"""The record of the correction files in the results."""

import hashlib
import shutil
from typing import get_args

import pytest

from configs.corrections import CorrectionName
from processors.corrections.files import CorrectionFiles
from tests import support
from tools import nanoaod
from tthcp.report import tables
from tthcp.storage.summary import DatasetSummary


@pytest.mark.slow
def test_summary_records_version_digest_and_tag(shared_directory, example_branches, run_tthcp, tmp_path, monkeypatch):
    source = shared_directory / "public/pog/2022_Summer22EE/puWeights.json.gz"
    directory = tmp_path / "cms/LUM/Run3-22EFGSep23-Summer22EE-NanoAODv12/2024-01-31"
    directory.mkdir(parents=True)
    shutil.copy(source, directory)
    branches = nanoaod.add_cms_branches(nanoaod.take_events(example_branches["ttbb"][0], slice(100)))
    path = nanoaod.write_file(tmp_path / "a.root", branches, {"genEventSumw": 9.0})
    off_names = [name for name in get_args(CorrectionName) if name != "pileup"]
    arguments = (
        *("process", "--datasets", support.write_single_dataset(tmp_path, [path], year="2022EE")),
        *("--set", f"corrections.folder={tmp_path}/cms", f"corrections.off=[{', '.join(off_names)}]"),
    )
    digest = hashlib.sha256(source.read_bytes()).hexdigest()[:16]
    tag = "Collisions2022_359022_362760_eraEFG_GoldenJson"
    expected = {"puWeights.json.gz": {"version": "2024-01-31", "digest": digest, "tags": [tag]}}
    summary = run_tthcp(*arguments).datasets["sample"]
    assert summary["correction_files"] == expected
    rows = tables.build_correction_table({"sample": DatasetSummary.model_validate(summary)})
    assert rows[1:] == [["2022EE", "puWeights.json.gz", "2024-01-31", digest, tag]]
    # A run from stored tables takes the tags from the input cache or, if that is lost, from the file.
    with monkeypatch.context() as patch:
        patch.delattr(CorrectionFiles, "read_corrections")
        assert run_tthcp(*arguments, "bins=7").datasets["sample"]["correction_files"] == expected
    (tmp_path / "output/.tthcp/dilepton/inputs.json").unlink()
    assert run_tthcp(*arguments, "bins=8").datasets["sample"]["correction_files"] == expected
