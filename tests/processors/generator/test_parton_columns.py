"""The generator-level columns, against the record's own flags."""

import awkward as ak
import numpy as np
import pytest

from processors.events.objects import ObjectCollection
from processors.generator.parton_columns import compute_parton_columns
from tests.processors import event_files


def build_particles(particles):
    event_index = np.repeat(np.arange(len(particles)), ak.num(particles))
    return ObjectCollection(
        lambda field: ak.flatten(particles["genPartIdxMother" if field == "mother" else field]).to_numpy(),
        event_index,
        len(particles),
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Missing cross-reference", "ignore:Branch .* already exists")
def test_tops_are_the_flagged_last_copies(shared_directory):
    particles = event_files.open_nano_events(shared_directory / "public/nanoaod/nano_tt_v12.root").GenPart
    columns = compute_parton_columns(build_particles(particles))
    top, antitop = (
        particles[(particles.pdgId == pdg_id) & particles.hasFlags("isLastCopy")][:, 0] for pdg_id in (6, -6)
    )
    assert ak.max(ak.sum(particles.pdgId == 6, axis=1)) > 1
    np.testing.assert_allclose(columns["gen_pt_top"], top.pt, rtol=1e-6)
    np.testing.assert_allclose(columns["gen_eta_antitop"], antitop.eta, atol=1e-6)
    np.testing.assert_allclose(columns["gen_y_top"], top.rapidity, atol=1e-4)
    np.testing.assert_allclose(columns["gen_m_tt"], (top + antitop).mass, rtol=1e-4)
    assert np.isnan(columns["gen_pt_higgs"]).all()


def test_absent_or_ambiguous_particle_is_nan():
    def build_top(pt, mother):
        return {"pt": pt, "eta": 0.0, "phi": 0.0, "mass": 172.5, "pdgId": 6, "genPartIdxMother": mother}

    events = [[], [build_top(10.0, -1), build_top(20.0, -1)], [build_top(30.0, 1), build_top(40.0, 99)]]
    columns = compute_parton_columns(build_particles(ak.Array(events)))
    np.testing.assert_allclose(columns["gen_pt_top"], [np.nan, np.nan, 30])
