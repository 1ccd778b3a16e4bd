"""The mapping of fields to a file's branches."""

import numpy as np
import pytest
import uproot

from configs import settings as settings_files
from configs.errors import UserError
from processors.channels import DILEPTON
from processors.events import formats
from processors.samples.sample import Sample
from workflow.inputs import reading


@pytest.mark.parametrize(
    ("field", "branch", "expected"),
    [
        ("Photon_id", "Photon_cutBased_Fall17V1Bitmap", [0, 1, 2, 3]),
        ("Tau_id", "Tau_idMVAnewDM2017v2", [0, 2, 3, 4]),
        ("Jet_btag", "JetPUPPI.BTag", [0, 1, 1, 1]),
    ],
)
def test_override_keeps_bitmask_decoding(field, branch, expected):
    era = settings_files.load([], []).eras["samples"]
    branch_mapping = formats.resolve_branches("a.root", [branch], {field: None}, (), era, {field: branch})
    assert branch_mapping.sources[field].convert(np.array([0, 1, 3, 7])).tolist() == expected


@pytest.mark.slow
def test_delphes_collections_follow_settings(shared_directory):
    with uproot.open(shared_directory / "public/delphes/delphes_ttH.root") as file:
        names = reading.list_branches(file["Delphes"])
    renamed = {"Jet": "JetPUPPI", "Muon": "MuonTight", "MissingET": "PuppiMissingET"}
    available = {
        renamed.get(prefix, prefix) + dot + leaf for prefix, dot, leaf in (name.partition(".") for name in names)
    }
    sample = Sample(True, corrected=False)
    with pytest.raises(UserError, match=r"JetPUPPI.*`delphes` settings"):
        DILEPTON.resolve_branches(settings_files.load([], []), sample, "a.root", available)
    assignment = "delphes={jets: JetPUPPI, muons: MuonTight, met: PuppiMissingET, b_tag_bit: 1, tau_tag_bit: 2}"
    sources = DILEPTON.resolve_branches(settings_files.load([], [assignment]), sample, "a.root", available).sources
    masks = np.array([1, 2, 4, 7], np.uint32)
    assert sources["Jet_btag"].branches == ("JetPUPPI.BTag",)
    assert sources["Jet_btag"].convert(masks).tolist() == [0, 1, 0, 1]
    assert (sources["Tau_id"].convert(masks) > 0).tolist() == [False, False, True, True]
