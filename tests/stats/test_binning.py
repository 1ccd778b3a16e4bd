import numpy as np
import pytest

from reco.observables.definition import Parity
from stats import binning, templates
from stats.binning import BinGrid


def draw_weighted_sample():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 40_000))
    return {"a": a, "odd": b * np.exp(a), "score": 1 - 1e-4 * rng.random(40_000) * b**2, "weight": 1 + a**2}


def build_quantile_grid(sample) -> BinGrid:
    grid = BinGrid().add_quantile_axis("a", [0.25], Parity.EVEN, sample)
    grid = grid.add_quantile_axis("odd", [0.2, 0.5, 0.8], Parity.ODD, sample)
    return grid.add_quantile_axis("score", [0.5, 0.9], Parity.EVEN, sample)


def test_nested_quantiles_give_requested_weight_fractions():
    sample = draw_weighted_sample()
    grid = build_quantile_grid(sample)
    fractions = templates.fill_template(grid, sample).values[0] / sample["weight"].sum()
    expected = np.einsum("i,j,k->ijk", [0.25, 0.75], [0.2, 0.3, 0.3, 0.2], [0.5, 0.4, 0.1]).ravel()
    np.testing.assert_allclose(fractions + fractions[grid.find_mirror_cells()], 2 * expected, atol=3e-4)


def test_reflected_events_fall_in_mirror_cells():
    sample = draw_weighted_sample()
    grid = build_quantile_grid(sample)
    reflected_cells = grid.find_cells(sample | {"odd": -sample["odd"]})
    np.testing.assert_array_equal(reflected_cells, grid.find_mirror_cells()[grid.find_cells(sample)])


def test_quantiles_keep_equal_values_in_one_cell():
    """The first axis is discrete, so one of its cells is empty when the second axis is divided."""
    sample = {"n": np.repeat([4.0, 5.0, 6.0], [70, 20, 10]), "y": np.arange(100.0), "weight": np.ones(100)}
    grid = BinGrid().add_quantile_axis("n", [0.3, 0.6, 0.92], Parity.EVEN, sample)
    grid = grid.add_quantile_axis("y", [0.5], Parity.EVEN, sample)
    assert templates.fill_template(grid, sample).values[0].tolist() == [35, 35, 0, 0, 10, 10, 5, 5]


def draw_sample_in_batches(batch_size):
    columns = {"x": np.arange(5000.0), "weight": np.ones(5000)}
    batches = (
        {name: column[start : start + batch_size] for name, column in columns.items()}
        for start in range(0, 5000, batch_size)
    )
    return binning.draw_bounded_sample(batches, max_rows=800)


def test_bounded_sample_is_independent_of_batch_size():
    np.testing.assert_equal(draw_sample_in_batches(70), draw_sample_in_batches(5000))


def test_bounded_sample_is_uniform():
    values = draw_sample_in_batches(70)["x"]
    assert len(values) == 800
    assert values.mean() == pytest.approx(2500, abs=150)
