import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stats import bin_merging, templates
from tests.stats.grids import build_uniform_grid


def test_cells_merge_within_row_from_high_end():
    counts = np.ravel([[50, 9, 9, 4, 4, 4], [50, 50, 50, 50, 50, 1], [1, 1, 1, 0, 0, 0], [2, 20, 20, 20, 20, 20]])
    background = counts.astype(float), counts.astype(float)
    assert bin_merging.merge_cells(build_uniform_grid((4, 6)), [background], 10).reshape(4, 6).tolist() == [
        [0, 1, 1, 2, 2, 2],
        [3, 4, 5, 6, 7, 7],
        [8, 8, 9, 10, 11, 12],
        [8, 8, 9, 10, 11, 12],
    ]


def test_large_weight_process_counts_in_cells_without_its_events():
    grid = build_uniform_grid((4,))
    unit_weights = np.full(4, 30.0), np.full(4, 30.0)
    large_weights = np.array([900.0, 0, 0, 0]), np.array([9000.0, 0, 0, 0])
    assert bin_merging.merge_cells(grid, [unit_weights], 10).tolist() == [0, 1, 2, 3]
    assert bin_merging.merge_cells(grid, [unit_weights, large_weights], 10).tolist() == [0, 0, 1, 1]


@settings(max_examples=300)
@given(
    shape=st.lists(st.integers(1, 5), min_size=1, max_size=3),
    odd_axes=st.sets(st.integers(0, 2)),
    seed=st.integers(0, 10**6),
)
def test_merged_bins_are_valid_for_random_backgrounds(shape, odd_axes, seed):
    """Every bin has enough effective events, and mirror cells lie in mirror bins."""
    rng = np.random.default_rng(seed)
    grid = build_uniform_grid(shape, odd_axes)
    min_effective_events = rng.choice([0, 3, 10])
    event_count = rng.integers(1, 30 * grid.size)
    cells = rng.choice(grid.size, event_count, p=rng.dirichlet(np.ones(grid.size)))
    weights = rng.normal(1, 1, event_count)
    background = np.bincount(cells, weights, grid.size), np.bincount(cells, weights**2, grid.size)
    bin_of_cell = bin_merging.merge_cells(grid, [background], min_effective_events)
    yields, variances = templates.sum_by_bin(np.array(background), bin_of_cell)
    assert len(yields) == 1 or ((yields > 0) & (yields**2 >= min_effective_events * variances)).all()
    mirror_bins = bin_merging.find_mirror_bins(grid, bin_of_cell)
    np.testing.assert_array_equal(mirror_bins[bin_of_cell], bin_of_cell[grid.find_mirror_cells()])
