"""The hard process in showered, Les Houches and Delphes records."""

from dataclasses import replace

import awkward as ak
import numpy as np
import pytest
import uproot

from processors.generator import hard_process
from reco import kinematics
from reco.theory import reweighting
from tests import support
from tests.processors.generator.records import drop_branches
from tools import nanoaod
from tools.reweighting_constants import build_event_view, read_undecayed_process


def read_branches(branches):
    return read_undecayed_process(build_event_view(branches))


def convert_to_lhe(branches, *, is_higgs_decayed):
    """Keep only the partons and the decay products, as NanoAOD's LHEPart does, and add a b quark and a u quark."""
    pdg_ids = branches["GenPart_pdgId"]
    event_count = len(branches["event"])
    branches = branches | {"GenPart_mass": ak.where(abs(pdg_ids) == 5, 4.8, branches["GenPart_mass"])}
    is_higgs_child = pdg_ids[branches["GenPart_genPartIdxMother"]] == 25
    is_dropped = (abs(pdg_ids) == 6) | (abs(pdg_ids) == 24) | (pdg_ids == 25 if is_higgs_decayed else is_higgs_child)
    coordinates = {"pt": [0, 0, 900, 40], "eta": [0, 0, 3, 1], "phi": [0, 0, 1, 2], "mass": [0, 0, 0, 0]}
    partons = {field: np.tile(np.float32(values), (event_count, 1)) for field, values in coordinates.items()}
    partons["pdgId"] = np.column_stack(
        [branches["Generator_id1"], branches["Generator_id2"], np.full(event_count, 5), np.full(event_count, 2)]
    )
    return drop_branches(branches, "GenPart", "Generator") | {
        f"LHEPart_{field}": ak.concatenate([ak.from_regular(values), branches[f"GenPart_{field}"][~is_dropped]], axis=1)
        for field, values in partons.items()
    }


@pytest.mark.parametrize(
    ("incoming_ids", "expected_gluons", "expected_quarks"),
    [
        ((21, 21), True, 0),
        ((2, -2), False, 0.5),
        ((-1, 1), False, 0.5),
        ((2, 21), True, 0.5),
        ((21, -3), True, 0.5),
        ((2, 1), True, 0),
        ((2, -1), True, 0.5),
        ((0, 0), True, 1),
    ],
)
def test_initial_state_selects_subprocesses(signal, incoming_ids, expected_gluons, expected_quarks):
    ids = {f"Generator_id{beam}": ak.Array([pdg_id]) for beam, pdg_id in enumerate(incoming_ids, 1)}
    process = read_branches(nanoaod.take_events(signal, slice(1)) | ids)
    assert process.allows_gg[0] == expected_gluons
    assert process.qq_fraction[0] == expected_quarks


@pytest.mark.slow
@pytest.mark.parametrize("is_higgs_decayed", [False, True])
def test_lhe_record_without_tops_sums_decay_products(signal, process_signal, is_higgs_decayed):
    # The decay products add up to the tops only in events whose W bosons didn't recoil.
    branches = nanoaod.take_events(signal, ak.sum(abs(signal["GenPart_pdgId"]) == 24, axis=1) == 2)
    lhe_branches = convert_to_lhe(branches, is_higgs_decayed=is_higgs_decayed)
    lhe_process = read_branches(lhe_branches)
    np.testing.assert_array_equal(lhe_process.emission_rapidity, 3)
    unshowered_process = read_branches(branches | {"GenPart_status": 0 * branches["GenPart_status"]})
    expected = reweighting.compute_weight_factors(unshowered_process)
    actual = reweighting.compute_weight_factors(
        replace(lhe_process, emission_rapidity=np.nan * lhe_process.emission_rapidity)
    )
    assert expected.shape[1] > 10
    assert np.quantile(np.abs(actual - expected).max(axis=0), 0.8) < 0.02
    assert process_signal(lhe_branches).datasets["sample"]["counts"][hard_process.EMITTING] > 10


@pytest.mark.slow
def test_showered_record_matches_lhe_record(shared_directory):
    """The shower's boosts are undone, to the precision with which GenPart is stored."""
    path = shared_directory / "public/nanoaod/nano_tt_v15.root"
    arrays = uproot.concatenate(f"{path}:Events", filter_name=["Gen*", "LHEPart_*", "genWeight"])
    branches = {name: arrays[name] for name in arrays.fields if not name.startswith("Generator")}
    showered = read_branches(branches)
    lhe = read_branches(drop_branches(branches, "GenPart"))
    for actual, expected in (
        (showered.top, lhe.top),
        (showered.antitop, lhe.antitop),
        (showered.down_plus, lhe.down_plus),
        (showered.down_minus, lhe.down_minus),
    ):
        assert (np.abs(actual - expected).max(axis=0) < 0.01 * actual[0]).mean() > 0.95
    assert not showered.is_complete.any()
    np.testing.assert_array_equal(showered.incoming_pdg_ids, lhe.incoming_pdg_ids)
    assert np.isclose(showered.emission_rapidity, lhe.emission_rapidity, atol=0.02).mean() > 0.95
    assert set(zip(showered.allows_gg, showered.qq_fraction > 0, strict=True)) == {
        (True, False),
        (False, True),
        (True, True),
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "is_leading_order"), [("samples/delphes/dilepton.root", True), ("public/delphes/delphes_ttH.root", False)]
)
def test_delphes_record_is_complete(shared_directory, run_tthcp, tmp_path, name, is_leading_order):
    dataset_list = support.write_single_dataset(
        tmp_path, [shared_directory / name], cp="matrix-element", sum_of_weights="events"
    )
    assert run_tthcp("process", "--datasets", dataset_list).status == 0
    arrays = uproot.concatenate(f"{shared_directory / name}:Delphes", filter_name=["Particle.[PMSE]*", "Event.[WI]*"])
    process = read_branches({field: arrays[field] for field in arrays.fields} | {"Event.Number": None})
    assert (process.is_complete & process.has_decays).all()
    assert process.has_emission.any() != is_leading_order
    if is_leading_order:
        # There is no recoil before the shower.
        assert kinematics.get_pt(process.tth_momentum).max() < 0.01
        np.testing.assert_array_equal(process.allows_gg, ak.ravel(arrays["Event.ID1"]) == 21)
