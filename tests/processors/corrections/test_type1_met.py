"""The type-1 MET of real files, against coffea's `CorrectedMETFactory`."""

import awkward as ak
import numpy as np
import pytest

from tests.processors.corrections import coffea_jets
from tests.processors.corrections.jet_eras import JetEvents, read_real_branches

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("file_name", "year", "collection"), [("nano_genmodel", "2018", "MET"), ("nano_tt_v12", "2022", "PuppiMET")]
)
def test_rebuilt_met_matches_coffea(shared_directory, file_name, year, collection):
    branches = read_real_branches(shared_directory, file_name)
    era = JetEvents(shared_directory, year, branches, "jet_scale")
    actual = era.correct_objects()
    jets = coffea_jets.build_jets(era, branches, with_smearing=False)
    expected = coffea_jets.rebuild_type1_met(era, branches, collection, jets)
    np.testing.assert_allclose(actual[None].met, coffea_jets.to_cartesian(expected), atol=1e-3)
    assert np.hypot(*(actual[None].met - era.objects.met)).max() > 5
    # coffea's JES shift also scales the muons in a jet.
    has_no_muon = ak.to_numpy(ak.all(abs(branches["Jet_muonSubtrFactor"]) < 1e-4, axis=1))
    assert has_no_muon.mean() > 0.3
    for direction in ("Up", "Down"):
        shifted = coffea_jets.to_cartesian(expected.JES_Total[direction.lower()])
        np.testing.assert_allclose(
            actual[f"jes_{year}{direction}"].met[:, has_no_muon], shifted[:, has_no_muon], atol=1e-2
        )
