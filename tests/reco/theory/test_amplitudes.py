from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import amplitudes as amplitude_benchmarks
from reco.theory import amplitudes
from tests.reco.theory.hard_processes import SEEDS, generate_born_configuration


def shift_polarisations(gauge_1, gauge_2):
    """Return the transverse polarisations plus a multiple of each gluon's direction."""
    shifts = np.array([[[gauge_1, 0, 0, gauge_1]], [[gauge_2, 0, 0, -gauge_2]]])
    return amplitudes.TRANSVERSE_POLARISATIONS + shifts


@pytest.mark.parametrize("initial_state", ["gg", "uubar"])
@pytest.mark.parametrize("with_decays", [False, True])
def test_amplitude_is_proportional_to_madgraph(shared_directory, initial_state, with_decays):
    ratios = amplitude_benchmarks.compute_madgraph_ratios(initial_state, with_decays)
    np.testing.assert_allclose(ratios, np.median(ratios), rtol=1e-6)


@pytest.mark.parametrize("initial_state", ["gg", "uubar"])
def test_normalisation_matches_madgraph(shared_directory, initial_state):
    """MadGraph's α_s is 0.118, and its v follows from G_F = 1.16639e-5."""
    expected_ratio = (4 * np.pi * 0.118 * 172.5) ** 2 * np.sqrt(2) * 1.16639e-5
    np.testing.assert_allclose(
        amplitude_benchmarks.compute_madgraph_ratios(initial_state, False), expected_ratio, rtol=1e-5
    )


@given(SEEDS, st.floats(-5, 5), st.floats(-5, 5))
def test_amplitude_is_gauge_invariant(seed, gauge_1, gauge_2):
    born = generate_born_configuration(seed)
    expected = amplitudes.compute_squared_amplitude(born, is_gg=True)
    actual = amplitudes.compute_squared_amplitude(born, is_gg=True, polarisations=shift_polarisations(gauge_1, gauge_2))
    np.testing.assert_allclose(actual / expected[0], expected / expected[0], atol=1e-7)


def test_off_shell_tops_break_gauge_invariance():
    born = replace(generate_born_configuration(0), m_top=170.0)
    transverse = amplitudes.compute_squared_amplitude(born, is_gg=True)
    shifted = amplitudes.compute_squared_amplitude(born, is_gg=True, polarisations=shift_polarisations(3, 0))
    assert np.abs(shifted[0] / transverse[0] - 1).max() > 1e-3
