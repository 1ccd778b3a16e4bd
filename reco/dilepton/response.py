"""The detector's response to b jets and to the MET."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyfit

from reco.arrays import Floats

# The fraction of a b jet's missing momentum that appears in the MET. The rest is radiation outside its cone.
MET_FRACTION = 0.6
PULL_QUANTILES = np.linspace(0.01, 0.99, 33)
_MIN_JET_PT = 20.0  # in GeV; the response is constant below it
_SOFT_HT = 180.0  # in GeV; stands for the activity outside the b jets
_PT_BIN_COUNT = 8
# The MET's error follows a Student t with six degrees of freedom, 68% of which lies within this many widths.
_STUDENT_T_68_PERCENT = 1.083


@dataclass(frozen=True)
class DetectorResponse:
    """A b quark's momentum is its jet's times the scale factor centre(pT) + width(pT)·z, with a random pull z.

    Calibration files store these fields by name.

    Attributes:
        centre_terms: (a, b) in centre = a + b/pT.
        variance_terms: (a, b) in width² = a + b/pT.
        pulls: The values of z at `PULL_QUANTILES`.
        met_scale: The MET's resolution over √(H_T + 180 GeV), with shape ().
    """

    centre_terms: Floats
    variance_terms: Floats
    pulls: Floats
    met_scale: Floats

    def compute_centre(self, pt: Floats) -> Floats:
        """Return the median scale factor of jets with the transverse momentum `pt`."""
        return self.centre_terms[0] + self.centre_terms[1] / np.maximum(pt, _MIN_JET_PT)

    def compute_width(self, pt: Floats) -> Floats:
        """Return half the central 68% interval of the scale factor."""
        return np.sqrt(self.variance_terms[0] + self.variance_terms[1] / np.maximum(pt, _MIN_JET_PT))

    def compute_scale_quantile(self, pt: Floats, probability: Floats) -> Floats:
        """Return the scale factor at the cumulative `probability`, so that uniform numbers sample it."""
        pull = np.interp(probability, np.linspace(0.0, 1.0, len(self.pulls)), self.pulls)
        return self.compute_centre(pt) + self.compute_width(pt) * pull

    def compute_met_width(self, ht: Floats) -> Floats:
        """Return the resolution of each MET component, given the b jets' scalar pT sum `ht`."""
        return self.met_scale * np.sqrt(_SOFT_HT + ht)

    @classmethod
    def fit(cls, pt: Floats, scale: Floats, ht: Floats, met_error: Floats) -> DetectorResponse:
        """Fit the response on truth-matched events.

        Args:
            pt: The measured pT of J jets, with shape (J,).
            scale: Their true scale factors, with shape (J,).
            ht: The b jets' scalar pT sum in N events, with shape (N,).
            met_error: The MET that neutrinos and jet losses don't explain, with shape (2, N).
        """
        pt_bins = np.array_split(np.argsort(pt), _PT_BIN_COUNT)
        inverse_pt = np.array([np.median(1.0 / pt[jets]) for jets in pt_bins])
        low, median, high = np.array([np.quantile(scale[jets], [0.16, 0.5, 0.84]) for jets in pt_bins]).T
        centre_terms = polyfit(inverse_pt, median, 1)
        variance_terms = np.maximum(polyfit(inverse_pt, (0.5 * (high - low)) ** 2, 1), 1e-3)
        met_scale = np.asarray(np.quantile(np.abs(met_error) / np.sqrt(_SOFT_HT + ht), 0.68) / _STUDENT_T_68_PERCENT)
        # The centre and the width don't depend on `pulls`, so a placeholder serves to compute them.
        trend = cls(centre_terms, variance_terms, np.zeros_like(PULL_QUANTILES), met_scale)
        pulls = np.quantile((scale - trend.compute_centre(pt)) / trend.compute_width(pt), PULL_QUANTILES)
        return cls(centre_terms, variance_terms, pulls, met_scale)
