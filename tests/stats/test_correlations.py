"""The nuisance parameters' names and the luminosity uncertainty, by era."""

import math
from types import SimpleNamespace

import pytest

from configs import settings as settings_files
from configs.errors import UserError
from stats import correlations

RUN_2 = ("2016preVFP", "2016postVFP", "2017", "2018")
RUN_3 = ("2022", "2022EE", "2023", "2023BPix", "2024")


@pytest.fixture(scope="module")
def settings():
    return settings_files.load(None, ["eras.mine={inherits: 2018}", "dilepton.factors.jer={up: 1.1, down: 0.9}"])


def build_dataset(era, process="ttbb", xsec=1.0):
    return SimpleNamespace(era=era, process=process, corrections=("theory",), normalised=True, xsec_pb=xsec)


@pytest.mark.parametrize(
    ("era", "percent"),
    [*zip(RUN_2, (1.2, 1.2, 2.3, 2.5), strict=True), *zip(RUN_3, (1.4, 1.4, 1.3, 1.3, 1.6), strict=True)],
)
def test_luminosity_components_add_up_to_published_total(settings, era, percent):
    sizes = correlations.get_luminosity_uncertainties(settings, era)
    assert round(100 * math.hypot(*sizes.values()), 1) == percent


def test_run_2_luminosity_uncertainty_is_published_value(settings):
    shifts = {}
    for era in RUN_2:
        for name, size in correlations.get_luminosity_uncertainties(settings, era).items():
            shifts[name] = shifts.get(name, 0) + size * settings.get_luminosity(era)
    assert round(100 * math.hypot(*shifts.values()) / sum(map(settings.get_luminosity, RUN_2)), 1) == 1.6
    assert not any(shifts.keys() & correlations.get_luminosity_uncertainties(settings, era).keys() for era in RUN_3)


def test_given_luminosity_uncertainty_replaces_all_eras(settings):
    assert correlations.get_luminosity_uncertainties(settings, "samples") == {"lumi": 0.01}
    for size, expected in ((0.01, {"lumi": 0.01}), (0, {})):
        given = settings_files.load(None, [f"uncertainties.luminosity={size}"])
        assert correlations.get_luminosity_uncertainties(given, "2018") == expected


@pytest.mark.parametrize(
    ("era", "source", "expected"),
    [
        ("2018", "jes_2018", "CMS_scale_j_2018"),
        ("2018", "jes_Absolute", "CMS_scale_j_Absolute"),
        ("2018", "jes_Absolute_2018", "CMS_scale_j_Absolute_2018"),
        ("2022EE", "jer_2022EE", "CMS_res_j_2022EE"),
        ("mine", "jer_mine", "CMS_res_j_mine"),
        ("2016preVFP", "prefiring_2016preVFP", "CMS_l1_prefiring_2016"),
        ("2017", "electron_id_2017", "CMS_eff_e_id_13TeV"),
        ("2023", "electron_id_2023", "CMS_eff_e_id_13p6TeV"),
        ("2023", "btag_hf", "CMS_btag_fullShape_hf"),
        ("2023", "muR", "QCDscale_ren_ttbb"),
        ("2023", "trigger_2023", "trigger_2023"),
        ("2018", "jer", "jer"),  # the user's factor
        ("example", "jes_example", "jes_example"),
        ("example", "muR", "muR_ttbb"),
    ],
)
def test_nuisance_name_follows_era(settings, era, source, expected):
    assert correlations.get_nuisance_name(settings, build_dataset(era), source) == expected


def test_undefined_era_is_refused(settings):
    with pytest.raises(UserError, match="era 'other'"):
        correlations.get_luminosity_uncertainties(settings, "other")


def test_equal_cross_sections_at_two_energies_give_warning(settings):
    datasets = [build_dataset("2017"), build_dataset("2018"), build_dataset("2022", xsec=1.1)]
    assert not list(correlations.diagnose_eras(settings, datasets))
    datasets += [build_dataset("2018", "ttW"), build_dataset("2022", "ttW")]
    absent, equal = (diagnostic.message for diagnostic in correlations.diagnose_eras(settings, datasets))
    assert "'ttW' has no dataset in 2017" in absent
    assert "'ttW' has the same cross section, 1 pb, at 13 TeV (2018) and at 13.6 TeV (2022)" in equal
