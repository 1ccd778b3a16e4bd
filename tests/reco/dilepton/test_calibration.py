"""Tests of the calibration's file format."""

from dataclasses import fields

import numpy as np
import pytest

from reco import Calibration
from reco.dilepton import calibration


def test_load_restores_saved_network(tmp_path):
    path = tmp_path / "calibration.npz"
    calibration.load_bundled_calibration().save(path)
    expected = calibration.load_bundled_calibration().folds[3].network
    actual = Calibration.load(path).folds[3].network
    for field in fields(expected):
        np.testing.assert_array_equal(getattr(actual, field.name), getattr(expected, field.name))


def test_load_rejects_malformed_arrays(tmp_path):
    path = tmp_path / "calibration.npz"
    calibration.load_bundled_calibration().save(path)
    with np.load(path) as archive:
        arrays = dict(archive)
    for overrides, message in (
        ({"format_version": 99}, "version 99"),
        ({"first": arrays["first"][:, :5]}, "'first' has the shape"),
        ({"first": arrays["first"][:, :5], "mean": arrays["mean"][:, :5]}, "has the shape"),
        ({"pulls": arrays["pulls"][:, :1]}, "'pulls' has the shape"),
        ({"pulls": np.array([print], object)}, "allow_pickle"),
    ):
        np.savez(path, **(arrays | overrides))
        with pytest.raises(ValueError, match=message):
            Calibration.load(path)
