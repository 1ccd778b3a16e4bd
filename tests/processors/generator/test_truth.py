"""The decay chain in generator records."""

import numpy as np
import pytest
import uproot

from configs.settings import Settings
from processors.channel_description import TRUTH_FIELDS
from processors.events import formats
from processors.events.objects import EventView
from processors.generator import truth
from reco import kinematics
from workflow.inputs import reading


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nanoaod/nano_tt_v12.root", "nanoaod/nano_tt_v15.root", "delphes/delphes_ttH.root"])
def test_tops_are_found_in_real_records(shared_directory, name):
    era = Settings().eras["samples"]
    with uproot.open(shared_directory / "public" / name) as file:
        tree = file["Delphes" if "delphes" in name else "Events"]
        branch_mapping = formats.resolve_branches(
            name, reading.list_branches(tree), dict.fromkeys(TRUTH_FIELDS), (), era, {}
        )
        arrays = reading.read_arrays(tree, branch_mapping.branches, 0, 200)
    particles = EventView(arrays.__getitem__, len(arrays), branch_mapping, {}).get_collection("GenPart")
    true_events = truth.GeneratorRecord(particles).to_dilepton_events()
    for top, bottom in ((true_events.top, true_events.b), (true_events.antitop, true_events.bbar)):
        assert np.isfinite(top).all()
        assert np.median(kinematics.get_mass(top)) == pytest.approx(172.5, abs=1.5)
        assert np.median(kinematics.get_mass(top - bottom)) == pytest.approx(80.4, abs=10)
