"""The command `tthcp inspect --era`."""

import hashlib
import shutil

import pytest


@pytest.mark.slow
def test_era_shows_files_variations_and_missing_corrections(shared_directory, run_tthcp, tmp_path):
    directory = tmp_path / "LUM/Run2-2018-UL-NanoAODv9/2021-09-10"
    directory.mkdir(parents=True)
    shutil.copy(shared_directory / "public/pog/2018_UL/puWeights.json.gz", directory)
    digest = hashlib.sha256((directory / "puWeights.json.gz").read_bytes()).hexdigest()[:16]
    run = run_tthcp("inspect", "--era", "UL18", "--set", f"corrections.folder={tmp_path}", "corrections.off=[muon_id]")
    assert run.status == 0
    text = " ".join(run.stdout.split())
    assert "era 2018: 59.83 fb⁻¹ at 13 TeV" in text
    assert (
        f"pileup {directory}/puWeights.json.gz version: 2021-09-10; digest: {digest} "
        "tags: Collisions18_UltraLegacy_goldenJSON variations: pileup"
    ) in text
    assert "b_tagging MISSING: there is no btagging.json.gz" in text
    assert "off muon_id" in text
    assert "corrections.off=[muon_id, electron_reco" in run.stdout + run.stderr
    assert not run.output.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("inspect", "--era", "2016"), "2016preVFP, 2016postVFP"),
        (("process", "--era", "2018"), "only to"),
        (("inspect",), "--era NAME"),
    ],
)
def test_invalid_era_option_is_refused(run_tthcp, arguments, message):
    run_tthcp(*arguments).assert_user_error(message)
