"""The normalizing flow's draws, on the diphoton example."""

from dataclasses import replace

import numpy as np
import pytest

import workflow
from reco import phase_space
from reco.partons import Partons
from tests.inference.transformations import transform_assignments

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def signal(example_output):
    return workflow.events(example_output, "tth_aa", "diphoton")


def test_default_draws_are_physical(signal):
    assert phase_space.is_physical_event(Partons.from_columns(signal.columns, "unfolded_parton_")).all()
    assert not signal.columns["unfolded_lost_draws"].any()


def test_posterior_median_follows_truth(signal):
    truth = signal.columns["truth_theta_cs"]
    median_error = np.nanmedian(np.abs(signal.columns["unfolded_median_theta_cs"] - truth))
    classical_error = np.nanmedian(np.abs(signal.columns["theta_cs"] - truth))
    assert median_error < 1.25 * classical_error < 0.3


def test_mirrored_event_gives_mirrored_draws(example_output, signal):
    batch = signal[:300]
    columns = {name: -values if name.startswith("phi_") else values for name, values in batch.columns.items()}
    mirrored_batch = replace(transform_assignments(batch, (1, 1, -1, 1)), columns=columns)
    mirrored_outputs = workflow.model(example_output, "unfolded", "diphoton").score(mirrored_batch)
    for name, parity in (("unfolded_b4", 1), ("unfolded_o_l_d", -1)):
        assert np.isclose(mirrored_outputs[name], parity * batch.columns[name], atol=2e-3).mean() > 0.98
