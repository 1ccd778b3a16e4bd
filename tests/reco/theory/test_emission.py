import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import amplitudes as amplitude_benchmarks
from reco import kinematics
from reco.theory import amplitudes, emission
from tests.reco.theory.hard_processes import SEEDS, generate_born_configuration
from tests.simulation.installed import require_generators


@given(SEEDS, st.floats(-0.1, 0.1))
def test_amplitude_is_gauge_invariant(seed, gauge):
    final_state, radiated = amplitude_benchmarks.generate_emission_events(seed)
    for initial_state in amplitude_benchmarks.EMISSIONS.values():
        incoming_types = np.tile(initial_state, (100, 1)).T
        expected = emission.compute_squared_amplitude(final_state, radiated, incoming_types)
        actual = emission.compute_squared_amplitude(final_state, radiated, incoming_types, gauge=gauge)
        np.testing.assert_allclose(actual / expected[0], expected / expected[0], atol=1e-5)


@pytest.mark.parametrize("initial_state", [(0, 0), (1, -1), (-1, 1)])
def test_soft_collinear_gluon_factorises(initial_state):
    born = generate_born_configuration(0)
    gluon = kinematics.from_pt_eta_phi_mass(np.full(30, 1e-4), np.full(30, 8.0), np.zeros(30), 0.0)
    tth = kinematics.from_pt_eta_phi_mass(gluon[1], 0.0, np.pi, (born.top + born.antitop + born.higgs)[0])
    boosted_momenta = kinematics.from_rest_frame(born.to_array().swapaxes(0, 1), tth[:, None])
    final_state = amplitudes.FinalState.from_momenta(boosted_momenta, 172.5)

    born_terms = amplitudes.compute_squared_amplitude(born, is_gg=initial_state == (0, 0))
    emission_terms = emission.compute_squared_amplitude(final_state, gluon, np.tile(initial_state, (30, 1)).T)

    np.testing.assert_allclose(emission_terms / emission_terms[0], born_terms / born_terms[0], rtol=0.01, atol=0.01)


@pytest.mark.slow
@pytest.mark.generators
@pytest.mark.parametrize("process", list(amplitude_benchmarks.EMISSIONS))
def test_amplitude_is_proportional_to_madgraph(tmp_path, process):
    """The comparison uses the model of `simulate` at 45°, where every term contributes."""
    ratios = amplitude_benchmarks.compute_emission_ratios(require_generators(), tmp_path / "madgraph", process)
    np.testing.assert_allclose(ratios, np.median(ratios), rtol=1e-6)
