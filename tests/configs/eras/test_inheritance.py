"""Users' eras, and users' changes to presets and to groups of them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from configs import settings as settings_files
from configs.eras import Era
from configs.errors import UserError
from workflow.outputs.run_record import convert_to_layers

PRESETS = settings_files.Settings().eras
OWN_TAGGERS = "taggers: {DeepJet: {branch: Jet_btagDeepFlavB, threshold: 0.5}}"


def load_eras(*assignments):
    return settings_files.load(None, [f"eras.{assignment}" for assignment in assignments]).eras


def test_child_inherits_all_but_aliases():
    era = load_eras("mine={inherits: UL18, luminosity: 14}")["mine"]
    assert era == PRESETS["2018"].model_copy(update={"luminosity": 14, "aliases": ()})


def test_era_constructed_in_python_inherits():
    assert Era(inherits="2018", luminosity=14) == load_eras("mine={inherits: 2018, luminosity: 14}")["mine"]


@pytest.mark.slow
@given(
    st.permutations(
        [
            "run2={prefiring: false, trigger_efficiency: 0.1, energy: 1}",
            "2018={trigger_efficiency: 0.2, energy: 2}",
            "child={inherits: 2018, energy: 3}",
            "grandchild={inherits: child}",
        ]
    )
)
def test_most_specific_change_wins_in_any_order(assignments):
    eras = load_eras(*assignments)
    values = {name: (era.prefiring, era.trigger_efficiency, era.energy) for name, era in eras.items()}
    assert values["2017"] == (False, 0.1, 1)
    assert values["2018"] == (False, 0.2, 2)
    assert values["child"] == values["grandchild"] == (False, 0.2, 3)
    assert eras["2022"] == PRESETS["2022"]


def test_change_to_a_preset_leaves_other_presets():
    eras = load_eras("2022.luminosity=5", "2022.pileup=null")
    assert {name for name in eras if eras[name] != PRESETS[name]} == {"2022"}


def test_change_to_a_group_overrides_its_presets():
    eras = load_eras("run3.versions.JME=latest", "run3.pileup=null")
    assert eras["2024"].versions == PRESETS["2024"].versions | {"JME": "latest"}
    assert eras["2024"].pileup is None


def test_change_under_an_alias_applies_to_its_preset():
    eras = load_eras("2022_postEE.luminosity=5")
    assert eras.keys() == PRESETS.keys()
    assert eras["2022EE"].luminosity == 5


@pytest.mark.parametrize(("name", "keys"), [("2016", ""), ("2022_postEE", ""), ("2017", "inherits: null, ")])
def test_complete_definition_starts_from_nothing(name, keys):
    settings = settings_files.load(None, [f"eras.{name}={{{keys}luminosity: 5, {OWN_TAGGERS}}}"])
    assert settings.resolve_era_name(name) == name
    assert settings.eras[name].pileup is None


def test_inherited_eras_survive_conversion_to_layers():
    assignments = ["eras.run3.pileup=null", "eras.mine={inherits: 2018, streams: {EGamma: null}}"]
    settings = settings_files.load(None, assignments)
    assert "EGamma" not in settings.eras["mine"].streams
    assert settings_files.resolve_layers(convert_to_layers(settings)).eras == settings.eras


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["a.inherits=2019"], "eras.a.inherits: there is no era '2019'"),
        (["a.inherits=2016"], "ambiguous"),
        (["a.inherits=b", "b.inherits=a"], "cycle, a -> b -> a"),
        (["a.inherits=a"], "cycle, a -> a"),
        (["run2.luminosity=138"], "'run2' is a group"),
        (["2016.pileupp=null"], "did you mean 'pileup'"),
        (["a=7"], "eras.a must be a mapping"),
        (["2019=null"], "no entry '2019' to remove"),
    ],
)
def test_invalid_era_is_refused(assignments, message):
    with pytest.raises(UserError, match=message):
        load_eras(*assignments)
