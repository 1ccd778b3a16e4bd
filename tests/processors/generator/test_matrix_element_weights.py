"""Coupling weights from the generator record, and the checks of that record, through the process stage."""

import numpy as np
import pytest

from benchmarks import amplitudes as comparisons
from processors.channels import CHANNELS
from processors.generator import hard_process
from reco.theory import reweighting
from tests import support
from tests.processors.generator.records import SIGNAL_EVENT_COUNT, drop_branches, replace_pdg_id, sum_odd_weights
from tools import nanoaod
from tools.reweighting_constants import build_event_view, read_undecayed_process

pytestmark = pytest.mark.slow

EVENT_INDICES = np.arange(SIGNAL_EVENT_COUNT)


@pytest.fixture
def reference_table(reweighted_signal, process_signal):
    """The event table with the weights of the stored reweighting branch."""
    run = process_signal(reweighted_signal, cp=support.SIGNAL["cp"], output="reference")
    return support.read_table(run.output, "sample")


@pytest.mark.parametrize("channel", list(CHANNELS))
def test_full_sample_distributions_match_stored_weights(shared_directory, tmp_path, channel):
    paths = []
    for source in sorted((shared_directory / "samples" / comparisons.SIGNALS[channel]).glob("*.root")):
        branches, totals = nanoaod.read_branches([source])
        paths.append(nanoaod.write_file(tmp_path / source.name, drop_branches(branches, "LHE"), totals))
    stored, computed = comparisons.build_closure_tables(tmp_path, channel, paths)
    np.testing.assert_array_equal(computed["weight_even"], stored["weight"])
    for angle in (45, 90):
        expected_yield = comparisons.compute_weights(stored, angle).sum()
        assert comparisons.compute_weights(computed, angle).sum() == pytest.approx(expected_yield, rel=0.01)
        by_observable = comparisons.compute_bin_differences(channel, stored, computed, angle)
        deviations, uncertainties = np.abs(np.concatenate(list(by_observable.values()), axis=1))
        assert (deviations > np.maximum(0.03, uncertainties)).mean() < 0.01
    expected, actual, uncertainties = np.array(
        list(comparisons.compute_asymmetries(channel, stored, computed).values())
    ).T
    assert (np.abs(expected) > 5 * uncertainties).any()
    assert (np.abs(actual - expected) < np.maximum(0.03 * np.abs(expected), uncertainties)).all()


def test_example_weights_match_stored_weights(reweighted_signal, process_signal, reference_table):
    run = process_signal(drop_branches(reweighted_signal, "LHE"))
    summary = run.datasets["sample"]
    table = support.read_table(run.output, "sample")
    assert summary["terms"] == ["even", "odd", "int"]
    assert table["weight_odd"].sum() == pytest.approx(reference_table["weight_odd"].sum(), rel=0.03)
    assert np.corrcoef(table["weight_int"], reference_table["weight_int"])[0, 1] > 0.9
    effective_events = table["weight_odd"].sum() ** 2 / (table["weight_odd"] ** 2).sum()
    assert summary["effective_events"]["odd"] == pytest.approx(effective_events)
    assert f"{effective_events:,.0f} at 90°" in run.stdout


def test_weights_are_independent_of_chunk_size(signal, process_signal):
    branches = drop_branches(nanoaod.take_events(signal, slice(40)), "Generator")
    whole = process_signal(branches)
    chunked = process_signal(branches, "--chunksize", 1, output="chunked")
    support.assert_same_results(whole.output, chunked.output, rtol=1e-12)


def test_sample_at_45_degrees_gives_same_terms(reweighted_signal, process_signal, reference_table):
    weights_at_45 = reweighted_signal["genWeight"] * reweighted_signal["LHEReweightingWeight"][:, 1]
    run = process_signal(reweighted_signal | {"genWeight": weights_at_45}, cp={"angle": 45, "matrix_element": {}})
    table = support.read_table(run.output, "sample")
    np.testing.assert_allclose(comparisons.compute_weights(table, 45), table["weight"])
    for column in ("weight_even", "weight_odd"):
        assert table[column].sum() == pytest.approx(reference_table[column].sum(), rel=0.04)


def test_unknown_initial_states_are_mixed(signal, process_signal):
    known = process_signal(signal)
    unknown = process_signal(drop_branches(signal, "Generator"), output="unknown")
    assert sum_odd_weights(unknown) == pytest.approx(sum_odd_weights(known), rel=0.04)
    counts = unknown.datasets["sample"]["counts"]
    assert counts[hard_process.MIXED] == counts[hard_process.WEIGHTED]
    assert hard_process.MIXED not in known.datasets["sample"]["counts"]


def test_zero_means_gluon_in_file_with_quark_ids(signal, process_signal):
    ids = {name: signal[name] * (signal[name] != 21) for name in ("Generator_id1", "Generator_id2")}
    expected = sum_odd_weights(process_signal(signal, output="reference"))
    assert sum_odd_weights(process_signal(signal | ids)) == expected


def test_zero_means_unknown_in_file_without_quark_ids(signal, process_signal):
    ids = {name: signal[name] * 0 for name in ("Generator_id1", "Generator_id2")}
    expected = sum_odd_weights(process_signal(drop_branches(signal, "Generator"), output="reference"))
    assert sum_odd_weights(process_signal(signal | ids)) == expected


def test_pruned_higher_order_sample_is_refused_by_default(signal, process_signal):
    pruned = signal | {"Generator_id2": np.where(EVENT_INDICES % 4, signal["Generator_id2"], 2)}
    process_signal(pruned).assert_user_error("higher order", "cp.matrix_element.unresolved")
    accepted = process_signal(pruned, cp={"angle": 0, "matrix_element": {"unresolved": 1}})
    assert accepted.datasets["sample"]["counts"][hard_process.UNRESOLVED] > 100


def test_spin_correlations_must_match_metadata(reweighted_signal, process_signal):
    evidence = reweighting.compute_spin_asymmetry(read_undecayed_process(build_event_view(reweighted_signal)), 172.5, 0)
    isotropic = reweighted_signal | {"genWeight": reweighted_signal["genWeight"] * (1 - evidence) / (1 + evidence)}
    isotropic_cp = {"angle": 0, "matrix_element": {"spin_correlations": False}}
    process_signal(isotropic).assert_user_error("without the spin correlations", "spin_correlations to false")
    process_signal(reweighted_signal, cp=isotropic_cp).assert_user_error("spin_correlations to true")
    expected = sum_odd_weights(process_signal(reweighted_signal, output="reference"))
    assert sum_odd_weights(process_signal(isotropic, cp=isotropic_cp)) == pytest.approx(expected)


def test_wrong_top_mass_is_refused(signal, process_signal):
    run = process_signal(signal, cp={"angle": 0, "matrix_element": {"m_top": 175}})
    run.assert_user_error("172.5 GeV", "cp.matrix_element.m_top")


def test_record_without_tth_is_refused(signal, process_signal):
    process_signal(drop_branches(signal, "GenPart")).assert_user_error("GenPart_pt", "reweighting branch")
    process_signal(replace_pdg_id(signal, 25, 23, EVENT_INDICES >= 0)).assert_user_error(
        "2,000 of 2,000", "Higgs boson"
    )
    process_signal(replace_pdg_id(signal, 24, 37, EVENT_INDICES % 5 == 0)).assert_user_error("400 of 2,000", "decays")


def test_invalid_records_after_first_events_are_refused(signal, process_signal):
    run = process_signal(replace_pdg_id(signal, 25, 23, EVENT_INDICES >= 2500))
    run.assert_user_error("Higgs boson")
    assert not (run.output / "dilepton/summary.json").exists()


def test_rare_incomplete_record_gets_mean_factors(signal, process_signal):
    is_incomplete = EVENT_INDICES % 400 == 0
    run = process_signal(replace_pdg_id(signal, 25, 23, is_incomplete))
    table = support.read_table(run.output, "sample")
    rows = np.isin(table["event"], signal["event"][is_incomplete].to_numpy())
    assert run.datasets["sample"]["counts"][hard_process.INCOMPLETE] == rows.sum() > 0
    np.testing.assert_allclose(table["weight_odd"][rows], 0.42 * table["weight"][rows])


def test_dominant_weight_is_refused(signal, process_signal, monkeypatch):
    original_function = reweighting.compute_weight_factors

    def compute_with_outlier(*arguments, **options):
        values = original_function(*arguments, **options)
        values[1, 0] = 1e5
        return values

    monkeypatch.setattr(reweighting, original_function.__name__, compute_with_outlier)
    process_signal(signal).assert_user_error("a few events dominate", "90°")
