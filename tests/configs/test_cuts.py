"""The validation of cuts, regions and formulas of objects."""

import pytest

from configs import settings
from configs.errors import UserError
from processors.channels import resolve_channel


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("cuts=[m_ll > 20]", "give each cut a name"),
        ("cuts.z=m_ll - 91", "not a condition"),
        ("cuts.met=50", "not a condition"),
        ("cuts.z=m_ll > 20 && met > 3", "in place of &&"),
        ("cuts.z=m_l > 20", "cuts.z: unknown observable 'm_l'; did you mean 'm_ll'"),
        ("cuts.m_ll=[30, 20]", "strictly increasing"),
        ("cuts={'a b': m_ll > 20}", "letters, digits"),
        ("cuts.score=unfolded > 0.5", "outputs of dilepton.models"),
        ("regions.a={cuts: {z: m_lll > 1}}", "regions.a.cuts.z: unknown observable"),
        ("regions.a={invert: [z]}", "'z', which is not in 'cuts'"),
        ("regions.a={cuts: {met: [0, 50]}, signal: false}", "part of the signal region"),
        ("regions.a={signal: true}", "at least one of"),
        ("regions.uncategorised={b_jets: [3, 3]}", "none of"),
        ("observables.a={formula: mlp, range: [0, 1]}", "Only cuts can read"),
        ("observables.a={formula: pt, objects: jets, range: [0, 1]}", "either 'rank' or 'reduce'"),
        ("observables.a={formula: met, rank: 1, range: [0, 1]}", "need 'objects'"),
        ("factors.a={objects: jet, nominal: 2}", "did you mean 'jets'"),
        ("factors.a={objects: photons, nominal: 2}", "selects no photons"),
        ("factors.a={nominal: truth_pt_top}", "did you mean 'gen_pt_top'"),
        ("factors.a={nominal: 2, eras: [2019]}", "factors.a.eras: there is no era '2019'"),
        ("factors.a={nominal: 2, fixed: {year: 2018}}", "needs both 'file' and 'correction'"),
        ("columns=[met]", "already use the name 'met'"),
    ],
)
def test_invalid_setting_is_rejected(assignment, message):
    with pytest.raises(UserError, match=message):
        resolve_channel(settings.load(None, [f"dilepton.{assignment}"]))


def test_later_layer_replaces_or_removes_cut():
    assignments = ["cuts={a: m_ll > 20, met: [40, 99], b: met > 1}", "cuts.met=met > 50", "cuts.b=null"]
    loaded = settings.load(None, [f"dilepton.{assignment}" for assignment in assignments])
    assert loaded.dilepton.cuts == {"a": "m_ll > 20", "met": "met > 50"}
    assert settings.Settings.model_validate(loaded.model_dump(mode="json")).dilepton == loaded.dilepton
