"""Tests of the symmetries of the networks' inputs."""

import numpy as np
import pytest

from reco import invariants
from reco.partons import Partons
from tests.reco import generator


def rotate_about_beam(momenta):
    energy, px, py, pz = momenta.swapaxes(0, 1)
    return np.stack([energy, 0.6 * px - 0.8 * py, 0.8 * px + 0.6 * py, pz], axis=1)


def swap_beams(momenta):
    return generator.flip_components(momenta, (1, 1, -1, -1))


def swap_tops(momenta):
    return momenta[[3, 4, 5, 0, 1, 2, 6]]


def assert_inputs_match(actual, expected, *, sign=1):
    for name, values in expected.items():
        assert values.std() > 1e-3, name
        np.testing.assert_allclose(actual[name], sign * values, atol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    ("transform", "side_order", "odd_sign"),
    [
        (rotate_about_beam, (0, 1), 1),
        (swap_beams, (0, 1), 1),
        (generator.flip_components, (0, 1), -1),
        (swap_tops, (1, 0), 1),
    ],
    ids=["rotation", "beams", "parity", "tops"],
)
def test_inputs_transform_under_symmetry(transform, side_order, odd_sign):
    momenta = generator.generate_partons(6, 100).momenta
    original = invariants.compute_invariants(Partons(momenta))
    transformed = invariants.compute_invariants(Partons(transform(momenta)))
    assert_inputs_match(transformed.shared, original.shared)
    for side, transformed_side in enumerate(side_order):
        assert_inputs_match(transformed.sides[transformed_side], original.sides[side])
        assert_inputs_match(transformed.odd[transformed_side], original.odd[side], sign=odd_sign)
