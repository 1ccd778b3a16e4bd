"""The map of b-tag scores to the common scale."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from configs.settings import Settings
from processors.tag_scale import TagScale, describe_tagger

WORKING_POINTS = st.lists(st.integers(1, 999).map(lambda value: value / 1000), min_size=1, max_size=16, unique=True)


@pytest.mark.parametrize("era_name", ["2016preVFP", "2018", "2022EE", "2024"])
def test_cms_working_points_coincide(era_name):
    settings = Settings()
    tagger = settings.eras[era_name].chosen_tagger
    scale = TagScale.from_tagger(describe_tagger(settings, era_name, tagger.threshold))
    converted = scale.convert_scores(np.array(tagger.working_points[:3], np.float32))
    assert converted.tolist() == np.array([0.25, 0.5, 0.7], np.float32).tolist()


def test_scores_of_calibration_samples_are_unchanged():
    scores = np.random.default_rng(0).random(1000, np.float32)
    assert (TagScale.from_tagger(describe_tagger(Settings(), "samples", 0.5)).convert_scores(scores) == scores).all()


def test_untaggable_jets_keep_their_score():
    scores = np.array([-1, np.nan, -np.inf, 0, 1])
    np.testing.assert_array_equal(TagScale((0.1,), (0.5,)).convert_scores(scores), scores)


@given(WORKING_POINTS, st.floats(0, 1))
def test_conversion_is_increasing_and_invertible(working_points, threshold):
    scale = TagScale.from_tagger({"threshold": threshold, "working_points": working_points})
    scores = np.linspace(0, 1, 1001)
    converted = scale.convert_scores(scores)
    assert (np.diff(converted) > 0).all()
    np.testing.assert_allclose(scale.restore_scores(converted), scores, atol=1e-9)
