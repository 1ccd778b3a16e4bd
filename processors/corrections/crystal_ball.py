"""The symmetric double-sided Crystal Ball distribution, with which both of CMS's muon corrections smear."""

import numpy as np

from reco.arrays import Floats


def compute_quantiles(probabilities: Floats, threshold: Floats, power: Floats) -> Floats:
    """Return the quantiles of a unit Gaussian whose tails beyond ±`threshold` fall with the exponent `power`.

    A quantile is NaN where the parameters define no distribution.
    """
    # Every channel imports this module, and this import takes 0.1 s.
    from scipy.special import ndtr, ndtri

    with np.errstate(all="ignore"):
        # The areas are in units of the unit Gaussian's.
        tail_area = power / (threshold * (power - 1.0)) * np.exp(-0.5 * threshold**2) / np.sqrt(2.0 * np.pi)
        gaussian_tail_area = ndtr(-threshold)
        total_area = 1.0 + 2.0 * (tail_area - gaussian_tail_area)
        outer_area = np.minimum(probabilities, 1.0 - probabilities) * total_area
        in_tail = threshold + power / threshold * ((tail_area / outer_area) ** (1.0 / (power - 1.0)) - 1.0)
        in_core = -ndtri(outer_area - tail_area + gaussian_tail_area)
        quantiles = np.sign(probabilities - 0.5) * np.where(outer_area < tail_area, in_tail, in_core)
    return np.where((threshold > 0) & (power > 1), quantiles, np.nan)
