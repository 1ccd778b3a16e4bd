"""Tests of the phase-space maps' inverses, Jacobians and ranges."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reco import kinematics, phase_space
from reco.phase_space import MAPS, geometry
from tests.reco import generator

EVERY_MAP = pytest.mark.parametrize("name", MAPS)


@EVERY_MAP
@given(seed=st.integers(0, 2**32))
def test_inverse_restores_momenta(name, seed):
    events = generator.generate_partons(seed, 20)
    x = MAPS[name].forward(events)
    assert (np.abs(x[list(MAPS[name].periodic)]) <= np.pi).all()
    np.testing.assert_allclose(MAPS[name].inverse(x).momenta, events.momenta, rtol=1e-5, atol=1e-3)


@pytest.mark.slow
@EVERY_MAP
def test_log_jacobian_matches_autograd(name, monkeypatch):
    import torch

    coordinate_map = MAPS[name]
    x = coordinate_map.forward(generator.generate_partons(1, 4))
    log_jacobians = coordinate_map.log_jacobian(x)
    # Run the inverse on tensors, so that autograd differentiates it.
    torch_as_numpy = SimpleNamespace(**vars(torch) | {"maximum": torch.clamp_min})
    for module in (sys.modules[coordinate_map.__module__], geometry, kinematics):
        monkeypatch.setattr(module, "np", torch_as_numpy)

    def compute_momenta(point):
        return torch.stack(coordinate_map._compute_momenta(point[:, None]))[..., 0]

    for point, log_jacobian in zip(torch.tensor(x.T), log_jacobians, strict=True):
        jacobian = torch.func.jacrev(lambda point: compute_momenta(point)[:, 1:].flatten())(point)
        expected = float(jacobian.slogdet()[1] - (2 * compute_momenta(point)[:, 0]).log().sum())
        assert log_jacobian == pytest.approx(expected, abs=1e-6)


@given(seed=st.integers(0, 2**32))
def test_every_rest_frame_point_is_on_shell(seed):
    coordinate_map = MAPS["rest_frames"]
    x = np.random.default_rng(seed).normal(0, 1.5, (21, 50))
    for name in ("log_pt_higgs", "log_p_cs"):
        x[coordinate_map.names.index(name)] += 4
    x = np.where(np.array(coordinate_map.periodic)[:, None], phase_space.wrap_angle(x), x)
    events = coordinate_map.inverse(x)
    assert phase_space.is_physical_event(events).all()
    for momentum, expected_mass in zip(events.momenta, (4.7, 0, 0, 4.7, 0, 0, 125), strict=True):
        np.testing.assert_allclose(generator.to_vectors(momentum.T).mass2, expected_mass**2, atol=1e-3)
    np.testing.assert_allclose(coordinate_map.forward(events), x, atol=1e-4)


def test_eq7_has_unphysical_points():
    x = MAPS["eq7"].forward(generator.generate_partons(2, 500))
    shuffled = np.random.default_rng(0).permuted(x, axis=1)
    assert 0.02 < phase_space.is_physical_event(MAPS["eq7"].inverse(shuffled)).mean() < 0.5


def test_rest_frame_map_shares_angles_with_eq7():
    events = generator.generate_partons(3, 50)
    rest_frames = dict(zip(MAPS["rest_frames"].names, MAPS["rest_frames"].forward(events), strict=True))
    eq7 = dict(zip(MAPS["eq7"].names, MAPS["eq7"].forward(events), strict=True))
    np.testing.assert_allclose(2 * np.arctan(np.exp(-rest_frames["eta_cs"])), eq7["theta_cs"])
    for name in ("phi_cs", "phi_down_2"):
        np.testing.assert_allclose(rest_frames[name], eq7[name], atol=1e-9)
