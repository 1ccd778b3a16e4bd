"""The likelihood reproduces results that pyhf, ATLAS and Combine have published."""

import json
from contextlib import ExitStack
from functools import cache

import jsonpatch
import numpy as np
import pytest
import uproot
from scipy import optimize, stats

from stats.fitting import Fitter
from stats.likelihood import Likelihood
from stats.minimiser import FitBatch
from tests.stats import readers


def run_fit(likelihood: Likelihood, **fixed_parameters) -> FitBatch:
    return Fitter(likelihood, fixed_parameters=fixed_parameters).fit_at_angles(0.0)


def compute_cls(workspace):
    """Return the observed and the median expected CLs, from q̃ at μ = 1 (arXiv:1007.1727)."""
    model, counts = readers.read_workspace(workspace)
    poi = workspace["measurements"][0]["config"]["poi"]

    def compute_q(likelihood):
        return (run_fit(likelihood, **{poi: 1.0}).deviance - run_fit(likelihood).deviance)[0]

    observed = Likelihood(model, counts)
    null_parameters = run_fit(observed, **{poi: 0.0}).parameters
    asimov = Likelihood(model, observed.predict_yields(null_parameters).yields)
    asimov.data.auxiliary[:] = null_parameters[:, observed.constrained_slice]
    q = compute_q(observed)
    asimov_q = compute_q(asimov)
    shift = q**0.5 - asimov_q**0.5 if q <= asimov_q else (q - asimov_q) / (2 * asimov_q**0.5)
    return stats.norm.sf(shift + asimov_q**0.5) / stats.norm.sf(shift), 2 * stats.norm.sf(asimov_q**0.5)


def test_cls_matches_pyhf_example(shared_directory):
    workspace = json.loads((shared_directory / "public/pyhf/2-bin_1-channel.json").read_text())
    assert compute_cls(workspace) == pytest.approx([0.35998409] * 2, abs=1e-6)


def test_cls_matches_atlas_sbottom_search(shared_directory):
    background = json.loads((shared_directory / "public/pyhf/sbottom_RegionA_BkgOnly.json").read_text())
    patch = json.loads((shared_directory / "public/pyhf/sbottom_RegionA_patch.sbottom_1300_205_60.json").read_text())
    assert compute_cls(jsonpatch.apply_patch(background, patch)) == pytest.approx([0.2444363, 0.3843234], abs=2e-5)


def test_signal_strength_matches_combine_ttbar_fit(shared_directory):
    directory = shared_directory / "public/combine"
    with ExitStack() as files:
        text = (directory / "templ_datacard_largeYields.txt").read_text()
        datacard = readers.Datacard(text, cache(lambda name: files.enter_context(uproot.open(directory / name))))
        likelihood = Likelihood(datacard.to_model(), datacard.read_counts())
    best_fit = run_fit(likelihood)
    r = best_fit.parameters[0, -1]

    def compute_excess_q(strength):
        return (run_fit(likelihood, r=strength).deviance - best_fit.deviance)[0] - 1

    errors = [optimize.brentq(compute_excess_q, r, bound) - r for bound in (0.7, 1.3)]
    np.testing.assert_allclose([r, *errors], [0.975, -0.083, 0.091], atol=5e-4)
