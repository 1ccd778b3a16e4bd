import numpy as np
import pytest

from stats import smoothing
from tests.stats.grids import build_uniform_grid


@pytest.mark.parametrize(("effect_size", "max_error_ratio"), [(0.0, 0.35), (0.3, 0.9)])
def test_smoothing_approaches_true_shift_at_same_rate(effect_size, max_error_ratio):
    rng = np.random.default_rng(0)
    nominal = np.full((1, 64), 100.0)
    true_shift = 2 + 100 * effect_size * rng.normal(size=64)
    subsample_shifts = np.array([true_shift, -true_shift])[:, None, None] / 16 + rng.normal(0, 0.5, (2, 1, 16, 64))
    raw_shifts = subsample_shifts.sum(axis=2)
    bases = smoothing.build_bases(build_uniform_grid((8, 8)), np.arange(64))
    smooth_shifts = smoothing.smooth_shifts(subsample_shifts, nominal, nominal, bases)
    np.testing.assert_allclose(smooth_shifts.sum(axis=-1), raw_shifts.sum(axis=-1))
    assert np.std(smooth_shifts[0, 0] - true_shift) < max_error_ratio * np.std(raw_shifts[0, 0] - true_shift)
