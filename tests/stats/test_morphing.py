import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stats.morphing import ShapeMorphing
from stats.templates import Template


@given(st.integers(0, 1000), st.floats(0.02, 1.0))
def test_morphing_matches_dense_tensor(seed, density):
    rng = np.random.default_rng(seed)
    names = [f"shape{index}" for index in range(6)]
    dense = rng.normal(size=(2, len(names), 22, 3))  # (side, nuisance parameter, row, bin)
    values = rng.random((22, 3))
    templates = []
    for rows in (slice(0, 2), *(slice(row, row + 1) for row in range(2, 22))):
        is_shifted = rng.random(len(names)) < density
        dense[:, ~is_shifted, rows] = 0
        shifts = {names[index]: dense[:, index, rows] for index in rng.permutation(np.flatnonzero(is_shifted))}
        row_count = rows.stop - rows.start
        terms = ("even", "odd") if row_count == 2 else ()
        templates.append(Template(values[rows], np.zeros((row_count, row_count, 3)), terms, shifts))
    parts = np.concatenate([dense[0] - dense[1], dense[0] + dense[1]]) / 2
    weights, factors, gradient = rng.normal(size=(4, 12)), rng.random((4, 22)), rng.normal(size=(4, 3))

    morphing = ShapeMorphing(templates, names)
    rows = np.broadcast_to(morphing.morph_rows(weights), (4, 22, 3))
    assert rows == pytest.approx(values + np.einsum("pw,wrb->prb", weights, parts))
    assert morphing.compute_slopes(factors) == pytest.approx(np.einsum("pr,wrb->pwb", factors, parts))
    expected_gradient = np.einsum("pr,wrb,pb->pw", factors, parts, gradient)
    assert morphing.compute_gradient(factors, gradient) == pytest.approx(expected_gradient)
