"""Comparing the settings of a model's training events with those of the events to score."""

import json
import shutil

import pytest

import tthcp as api
from inference import compatibility, input_settings
from reco.dilepton import calibration

NETWORK_INPUT = (
    "dilepton.observables.half={formula: met / 2, range: [0, 1]}",
    "dilepton.observables.percentage={formula: 100 * half, range: [0, 1], network_input: true}",
)


def load_settings(*assignments):
    return api.load_settings(assignments=assignments)


def list_differences(*assignments, era="samples"):
    training_settings = load_settings(*NETWORK_INPUT)
    stored = json.loads(json.dumps(input_settings.describe_settings(training_settings, ["samples"])))
    current = input_settings.describe_settings(load_settings(*NETWORK_INPUT, *assignments), [era])
    return compatibility.list_differences("dilepton", training_settings.networks["mlp"], stored, current)


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("dilepton.selection.jet.pt=40", "dilepton.selection.jet.pt was 30.0 and is 40.0"),
        ("dilepton.selection.b_tag=0.6", "threshold was 0.5 and is 0.6"),
        ("dilepton.reconstruction.method=likelihood", 'method was "posterior" and is "likelihood"'),
        ("dilepton.cuts.met=[50, 99]", "dilepton.cuts.met was null and is [50.0, 99.0]"),
        ("dilepton.observables.half.formula=met / 3", 'half.formula was "met / 2" and is "met / 3"'),
        ("dilepton.observables.half.network_input=true", "half.network_input was false and is true"),
        ("eras.samples.taggers.DeepJet.branch=Jet_btagPNetB", 'and is "Jet_btagPNetB"'),
        ("eras.samples.taggers.DeepJet.working_points=[0.6]", "working_points was [0.5, 0.7, 0.8] and is [0.6]"),
        ("eras.samples.met=PuppiMET", 'met was "MET" and is "PuppiMET"'),
        ("branches.Jet_pt=Jet_pt_nom", 'branches.Jet_pt was null and is "Jet_pt_nom"'),
    ],
)
def test_changed_input_setting_is_only_difference(assignment, expected):
    (difference,) = list_differences(assignment)
    assert expected in difference


def test_equivalent_settings_have_no_differences():
    assert not list_differences(
        "luminosity=1",
        "dilepton.selection.b_tag=0.5",
        "dilepton.reconstruction.smearings=3",
        "dilepton.observables.half={formula: (met/2), range: [0, 9]}",
        "dilepton.observables.unused={formula: met, range: [0, 1]}",
        era="example",
    )


@pytest.mark.parametrize(
    ("decorator", "difference_count"),
    [("event_cut", 1), ("observable(range=(0, 1), network_input=True)", 1), ("observable(range=(0, 1))", 0)],
)
def test_plugin_counts_if_it_cuts_or_gives_an_input(write_plugin, decorator, difference_count):
    differences = list_differences(f"plugins=[{write_plugin(f'@tthcp.{decorator}\ndef added(): pass')}]")
    assert ["plugins.added was null" in difference for difference in differences] == [True] * difference_count


def test_calibration_is_compared_by_content(archive, tmp_path):
    moved_path = shutil.copy(calibration.BUNDLED_PATH, tmp_path / "moved.npz")
    assert not list_differences(f"dilepton.reconstruction.calibration={moved_path}")
    shutil.copy(archive / "calibration.npz", moved_path)
    (difference,) = list_differences(f"dilepton.reconstruction.calibration={moved_path}")
    assert "dilepton.reconstruction.calibration" in difference


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("eras.2018.selection.dilepton.muon.pt=20", "era 2018, selection.muon.pt was 15.0 and is 20.0"),
        ("eras.2018.selection=null", "era 2018, selection.muon.pt was 15.0 and is 25.0"),
    ],
)
def test_changed_selection_of_an_era_is_a_difference(assignment, expected):
    trained, current = (
        json.loads(json.dumps(input_settings.describe_settings(settings, ["2018"])))
        for settings in (load_settings(), load_settings(assignment))
    )
    options = load_settings().networks["mlp"]
    assert not compatibility.list_differences("dilepton", options, trained, trained)
    assert expected in compatibility.list_differences("dilepton", options, trained, current)
