from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reco import kinematics
from reco.theory import reweighting
from reco.theory.reweighting import HardProcess
from tests.reco import generator
from tests.reco.theory.hard_processes import SEEDS, generate_hard_process


def transform_momenta(process: HardProcess, transform) -> HardProcess:
    names = ("top", "antitop", "higgs", "down_plus", "down_minus")
    return replace(process, **{name: transform(getattr(process, name)) for name in names})


def apply_cp(process: HardProcess) -> HardProcess:
    return HardProcess(
        top=kinematics.apply_parity(process.antitop),
        antitop=kinematics.apply_parity(process.top),
        higgs=kinematics.apply_parity(process.higgs),
        down_plus=kinematics.apply_parity(process.down_minus),
        down_minus=kinematics.apply_parity(process.down_plus),
        incoming_pdg_ids=np.where(process.incoming_pdg_ids == 21, 21, -process.incoming_pdg_ids)[::-1],
        emission_rapidity=-process.emission_rapidity,
        is_showered=process.is_showered,
    )


@given(SEEDS)
def test_rate_is_positive_at_every_angle(seed):
    even, odd, interference = reweighting.compute_weight_factors(generate_hard_process(seed))
    assert (interference**2 < 4 * even * odd).all()


@given(SEEDS)
def test_cp_negates_only_interference(seed):
    process = generate_hard_process(seed)
    even, odd, interference = reweighting.compute_weight_factors(process)
    conjugate_factors = reweighting.compute_weight_factors(apply_cp(process))
    np.testing.assert_allclose(conjugate_factors, [even, odd, -interference], rtol=1e-7, atol=1e-9)


@pytest.mark.slow
@given(SEEDS, st.floats(-2, 2), st.floats(-3, 3), st.booleans())
def test_factors_are_invariant_under_beam_symmetries(seed, rapidity, phi, swap_beams):
    def transform(momentum):
        vectors = generator.to_vectors(momentum.T).boostZ(beta=np.tanh(rapidity)).rotateZ(phi)
        return generator.to_array(vectors.rotateX(np.pi if swap_beams else 0.0)).T

    process = generate_hard_process(seed)
    emission_rapidity = process.emission_rapidity + rapidity
    transformed = replace(
        transform_momenta(process, transform),
        emission_rapidity=-emission_rapidity if swap_beams else emission_rapidity,
        incoming_pdg_ids=process.incoming_pdg_ids[::-1] if swap_beams else process.incoming_pdg_ids,
    )
    # The parton luminosities depend on the rapidity, and so does which of two incoming quarks is softer.
    is_invariant = ~process.allows_gg | np.where(
        process.has_emission, ~process.incoming_types.all(axis=0), process.qq_fraction == 0
    )
    expected = reweighting.compute_weight_factors(process)[:, is_invariant]
    actual = reweighting.compute_weight_factors(transformed)[:, is_invariant]
    np.testing.assert_allclose(expected, actual, rtol=1e-6, atol=1e-7)


@given(SEEDS, st.floats(150, 195))
def test_on_shell_projection_conserves_energy(seed, m_top):
    process = generate_hard_process(seed, m_top=m_top)
    tth_mass = kinematics.get_mass(process.tth_momentum)
    above_threshold = tth_mass > 490
    for born in reweighting.iter_born_configurations(process, 172.5):
        total = born.top + born.antitop + born.higgs
        np.testing.assert_allclose([kinematics.get_mass(born.top), kinematics.get_mass(born.antitop)], 172.5)
        np.testing.assert_allclose(total[1:], 0, atol=1e-6)
        np.testing.assert_allclose(total[0, above_threshold], tth_mass[above_threshold], rtol=1e-6)


def test_factors_are_finite_below_threshold():
    momenta = kinematics.from_pt_eta_phi_mass(
        [[5.0], [4.0], [3.0]], [[0.1], [-1], [1]], [[0.0], [2], [-2]], [[150], [160], [125]]
    )
    top, antitop, higgs = momenta.swapaxes(0, 1)
    process = replace(generate_hard_process(0, event_count=1), top=top, antitop=antitop, higgs=higgs)
    assert np.isfinite(reweighting.compute_weight_factors(process)).all()


@given(SEEDS)
def test_boost_maps_old_parent_to_new_parent(seed):
    process = generate_hard_process(seed)
    boosted = reweighting.boost_with_parent(process.top, process.top, process.antitop)
    np.testing.assert_allclose(boosted, process.antitop, atol=1e-5)


@given(SEEDS)
def test_boost_with_parent_is_invertible(seed):
    process = generate_hard_process(seed)
    boosted = reweighting.boost_with_parent(process.down_plus, process.top, process.antitop)
    restored = reweighting.boost_with_parent(boosted, process.antitop, process.top)
    np.testing.assert_allclose(restored, process.down_plus, atol=1e-4)


def test_born_interference_vanishes_without_decays():
    process = generate_hard_process(0)
    missing = np.full_like(process.top, np.nan)
    _, odd, interference = reweighting.compute_weight_factors(replace(process, down_plus=missing, down_minus=missing))
    np.testing.assert_allclose(interference[~process.has_emission], 0, atol=1e-9)
    assert odd.std() > 0.1


@pytest.mark.slow
def test_parton_level_events_reproduce_stored_weights(shared_directory):
    table = pq.read_table(shared_directory / "samples/partons.parquet")

    def sum_momenta(*particles):
        components = ("E", "px", "py", "pz")
        return sum(np.array([table[f"{name}_{component}"] for component in components], float) for name in particles)

    even, odd, interference = (np.array(table[f"weight_{term}"]) for term in ("even", "odd", "int"))
    process = HardProcess(
        top=sum_momenta("b", "down_plus", "up_plus"),
        antitop=sum_momenta("bbar", "down_minus", "up_minus"),
        higgs=sum_momenta("higgs"),
        down_plus=sum_momenta("down_plus"),
        down_minus=sum_momenta("down_minus"),
        incoming_pdg_ids=np.array([table["id1"], table["id2"]]),
        emission_rapidity=np.full(len(even), np.nan),
        is_showered=np.zeros(len(even), bool),
    )

    _, computed_odd, computed_interference = reweighting.compute_weight_factors(process) * even

    # The stored weights were computed before the tops were moved off shell, so the agreement is approximate.
    assert np.quantile(np.abs(computed_odd / odd - 1), 0.9) < 0.02
    assert np.quantile(np.abs(computed_interference - interference) / np.sqrt(4 * even * odd), 0.9) < 0.02
    assert computed_odd.sum() / odd.sum() == pytest.approx(1, abs=0.002)
