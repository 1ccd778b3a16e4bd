import json

import numpy as np

from stats import measurement
from stats.fitting import Fitter
from stats.likelihood import Likelihood
from stats.measurement import Measurement


def round_trip(original: Measurement) -> Measurement:
    return measurement.decode(json.loads(json.dumps(measurement.encode_measurement(original))))


def test_decoded_measurement_gives_identical_fit(observed_measurement: Measurement):
    decoded = round_trip(observed_measurement)
    expected = Fitter(Likelihood(observed_measurement.model, observed_measurement.data), None).fit_at_angles(25.0)
    actual = Fitter(Likelihood(decoded.model, decoded.data), None).fit_at_angles(25.0)
    np.testing.assert_array_equal(actual.parameters, expected.parameters)


def test_blinding_keeps_only_control_region_counts(observed_measurement: Measurement):
    blinded = round_trip(observed_measurement).blind_signal_regions()
    assert list(blinded.counts) == ["b"]
    assert blinded.asymmetries["x"].counts is None
