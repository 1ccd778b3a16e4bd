"""The learned optimal observables."""

import numpy as np
import pytest

import workflow
from configs.networks import OptimalOptions
from inference.features import Batch
from reco import invariants
from reco.partons import LOG_PRIOR_COLUMN, Assignments
from tests.inference.gaussian_problem import build_batch, train_model
from tests.inference.transformations import transform_assignments
from tests.reco.generator import generate_partons

pytestmark = pytest.mark.slow


def generate_events(seed, *, mean, weight, event_count=6000):
    """Return events with one assignment each, and the CP-odd invariant to which their interference is proportional."""
    true_partons = generate_partons(seed, event_count)
    x = np.random.default_rng(10 + seed).normal(mean, 1, event_count)
    odd_invariant = invariants.compute_invariants(true_partons).odd[0]["about_bs"]
    assignment_columns = true_partons.to_columns() | {LOG_PRIOR_COLUMN: np.zeros(event_count)}
    batch = build_batch(
        x,
        weight,
        weight_even=np.full(event_count, 0.1),
        weight_odd=0.05 * np.exp(0.5 * (x - 1)),
        weight_int=0.06 * odd_invariant,
    )
    assignments = Assignments.from_rows(np.arange(event_count), event_count, assignment_columns)
    return Batch(batch.columns, assignments), odd_invariant


def test_outputs_recover_known_rate_ratios(tmp_path):
    options = OptimalOptions(kind="optimal", widths=(16, 16), epochs=10, dropout=0, learning_rate=0.01, weight_decay=1)
    signal, _ = generate_events(0, mean=1, weight=0.1)
    background, _ = generate_events(1, mean=0, weight=3.0)
    test_batch, odd_invariant = generate_events(2, mean=1, weight=0.1)
    outputs = train_model(tmp_path, options, [signal, background]).score(test_batch)
    x = test_batch.columns["x"]
    assert np.median(np.abs(outputs["net_even"] - (x - 0.5 + np.log(0.1 / 3)))) < 0.15
    assert np.median(np.abs(outputs["net_oddness"] - (0.5 * (x - 1) + np.log(0.5)))) < 0.08
    assert np.polyfit(0.6 * odd_invariant, outputs["net_asymmetry"], 1)[0] == pytest.approx(1, abs=0.25)
    np.testing.assert_allclose(outputs["net_int"], outputs["net_asymmetry"] * np.exp(outputs["net_even"]))


@pytest.mark.parametrize(
    ("channel", "dataset", "exchange_tops"), [("dilepton", "tth_bb", True), ("diphoton", "tth_aa", False)]
)
def test_outputs_have_their_cp_parity(example_output, channel, dataset, exchange_tops):
    model = workflow.model(example_output, "optimal", channel)
    batch = workflow.events(example_output, dataset, channel)[:500]
    outputs = model.score(batch)
    conjugate_outputs = model.score(transform_assignments(batch, (1, -1, -1, -1), exchange_tops=exchange_tops))
    for name, parity in (("optimal_even", 1), ("optimal_odd", 1), ("optimal_asymmetry", -1)):
        scale = outputs[name].std()
        assert scale > 1e-4
        assert np.quantile(np.abs(conjugate_outputs[name] - parity * outputs[name]), 0.99) < 0.005 * scale
