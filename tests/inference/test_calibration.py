"""Fitting the dilepton reconstruction's constants."""

from dataclasses import replace

import awkward as ak
import numpy as np
import pytest

from benchmarks import plain
from inference import calibration
from processors.generator import truth
from reco import Calibration, DileptonEvents
from reco.dilepton.response import DetectorResponse
from reco.identity import fold_of


@pytest.mark.slow
def test_fold_is_independent_of_its_events(example_branches, monkeypatch):
    monkeypatch.setattr(calibration, "FOLDS", 2)
    monkeypatch.setattr(calibration, "_EPOCHS", 1)
    events, visible, _ = plain.select_events(ak.Array(example_branches["tth_bb"][0]))
    momenta = {name: plain.to_components(particle) for name, particle in plain.find_true_particles(events).items()}
    generated = DileptonEvents.from_decay_products(**momenta)
    matched_jets = truth.match_b_jets(visible, generated)
    weights = np.ones(len(visible))
    jet_scales = np.where(fold_of(visible.event, 2) == 0, 1.2, 1.0)[visible.jet_event]
    scaled_visible = replace(visible, jets=visible.jets * jet_scales)
    nominal_folds = calibration.fit_calibration(visible, generated, matched_jets, weights).folds
    scaled_folds = calibration.fit_calibration(scaled_visible, generated, matched_jets, weights).folds
    assert Calibration(nominal_folds[:1]).digest() == Calibration(scaled_folds[:1]).digest()
    assert Calibration(nominal_folds[1:]).digest() != Calibration(scaled_folds[1:]).digest()


def test_response_fit_recovers_known_detector():
    rng = np.random.default_rng(0)
    pt = rng.uniform(30, 250, 100_000)
    ht = rng.uniform(200, 800, 100_000)
    expected_centre = 0.95 + 8 / pt
    expected_width = np.sqrt(0.003 + 2 / pt)
    scale = expected_centre + expected_width * rng.normal(size=len(pt))
    response = DetectorResponse.fit(pt, scale, ht, 0.9 * np.sqrt(180 + ht) * rng.standard_t(6, (2, len(ht))))
    np.testing.assert_allclose(response.compute_centre(pt), expected_centre, rtol=0.01)
    np.testing.assert_allclose(response.compute_width(pt), expected_width, rtol=0.04)
    assert response.met_scale == pytest.approx(0.9, rel=0.02)
