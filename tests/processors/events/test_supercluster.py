"""Tests of the photons' supercluster η, against the branch that NanoAOD v15 stores."""

import awkward as ak
import numpy as np
import pytest
import uproot
from hypothesis import given
from hypothesis import strategies as st

from configs.settings import Settings
from processors.events import formats, supercluster
from processors.events.objects import EventView

FLAGS = ["Photon_isScEtaEB", "Photon_isScEtaEE"]


@pytest.fixture(scope="module")
def stored(shared_directory):
    with uproot.open(shared_directory / "public/nanoaod/nano_tt_v15.root") as file:
        return file["Events"].arrays(["Photon_eta", "Photon_superclusterEta", "PV_z", *FLAGS])


def read_cluster_eta(arrays, branch_names):
    mapping = formats.resolve_branches(
        "test", branch_names, {"Photon_clusterEta": None}, (), Settings().eras["2018"], {}
    )
    return EventView(arrays.__getitem__, len(arrays), mapping, {}).get_lists("Photon_clusterEta")[0]


@pytest.mark.parametrize(
    ("branch_names", "tolerance"),
    [
        (["Photon_superclusterEta", "Photon_eta", "PV_z"], 0),
        (["Photon_superclusterEta", *FLAGS], 0.001),
        (["Photon_eta", "PV_z"], 0.002),
        (["Photon_eta", "PV_z", *FLAGS], 0.002),
    ],
)
def test_cluster_eta_matches_stored_branch(stored, branch_names, tolerance):
    expected = ak.flatten(stored["Photon_superclusterEta"]).to_numpy()
    assert np.abs(ak.flatten(stored["Photon_eta"]).to_numpy() - expected).max() > 0.05
    assert np.abs(read_cluster_eta(stored, branch_names) - expected).max() <= tolerance


@given(st.floats(-3, 3), st.floats(-25, 25), st.sampled_from([(True, False), (False, True), (False, False)]))
def test_derived_eta_agrees_with_flags(eta, vertex_z, flags):
    abs_eta = abs(supercluster.derive_cluster_eta(*(np.array([value]) for value in (eta, vertex_z, *flags)))[0])
    assert (abs_eta < 1.4442, 1.566 < abs_eta < 2.5) == flags


@given(st.floats(-3, 3))
def test_central_vertex_leaves_eta_unchanged(eta):
    assert supercluster.extrapolate_to_ecal(np.array([eta]), np.zeros(1))[0] == pytest.approx(eta)
