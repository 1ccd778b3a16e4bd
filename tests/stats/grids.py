"""Grids for the tests of bin merging and smoothing."""

import numpy as np

from reco.observables.definition import Parity
from stats.binning import BinGrid


def build_uniform_grid(shape, odd_axes=()) -> BinGrid:
    """Return a grid of unit cells that is centred on 0. `odd_axes` are the indices of its CP-odd axes."""
    grid = BinGrid()
    for index, length in enumerate(shape):
        edges = np.arange(1, length) - length / 2
        grid = grid.add_fixed_axis(f"x{index}", edges, Parity.ODD if index in odd_axes else Parity.EVEN)
    return grid
