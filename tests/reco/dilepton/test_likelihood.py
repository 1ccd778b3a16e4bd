"""Tests of the likelihood method of arXiv:2405.16499."""

import numpy as np
import pytest

from reco import Method
from reco.dilepton import calibration
from reco.dilepton.pairings import DileptonMeasurement
from reco.dilepton.reconstruction import reconstruct_events
from reco.identity import fold_of
from tests.reco import generator


def compute_log_likelihood(densities, neutrino_momentum, partner_momenta):
    """Return one neutrino's terms of eq. 10, computed with `vector`."""
    neutrino = generator.to_vectors([neutrino_momentum])
    partners = generator.to_vectors(partner_momenta)
    bin_positions = (
        neutrino.deltaR(partners) * 5,
        4 * (np.log(neutrino.pt / partners.pt) + 5),
        4 * (np.log(neutrino.E / partners.E) + 5),
    )
    return sum(
        densities[range(4), variable, np.clip(position, 0, 39).astype(int)].sum()
        for variable, position in enumerate(bin_positions)
    )


def test_method_distinguishes_exact_from_smeared_roots(objects: DileptonMeasurement):
    unsmeared = reconstruct_events(objects, "likelihood", smearings=0)
    smeared = reconstruct_events(objects, "likelihood")
    np.testing.assert_array_equal(unsmeared.solved, smeared.method == Method.EXACT_ROOT)
    np.testing.assert_array_equal(unsmeared.solved, smeared.roots > 0)
    assert (smeared.method == Method.SMEARED_ROOT).sum() > 100
    exact = unsmeared.events.take(unsmeared.solved)
    np.testing.assert_allclose((exact.nu + exact.nubar)[1:3], exact.met, atol=1e-6)


@pytest.mark.slow
def test_score_is_maximum_of_eq_10(objects: DileptonMeasurement):
    subset = objects.take(np.arange(40))
    result = reconstruct_events(subset, "likelihood", smearings=0)
    pairings = subset.pairings
    folds = calibration.load_bundled_calibration().folds
    for event in np.flatnonzero(result.solved):
        densities = folds[fold_of(subset.event, len(folds))[event]].densities
        scores = []
        for row in range(pairings.offsets[event], pairings.offsets[event + 1]):
            top_partners = [subset.lep_plus[:, event], subset.jets[:, pairings.b[row]]]
            antitop_partners = [subset.lep_minus[:, event], subset.jets[:, pairings.bbar[row]]]
            for nu, nubar in zip(subset.roots[0][row], subset.roots[1][row], strict=True):
                if np.isfinite(nu[0]):
                    nu_score = compute_log_likelihood(densities, nu, top_partners + antitop_partners)
                    nubar_score = compute_log_likelihood(densities, nubar, antitop_partners + top_partners)
                    scores.append(nu_score + nubar_score)
        assert result.score[event] == pytest.approx(max(scores))
