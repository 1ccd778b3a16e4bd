"""The bundled eras: their spellings, luminosities, run ranges and pile-up weights."""

import json

import correctionlib
import numpy as np
import pytest

from configs.eras import presets
from configs.errors import UserError
from configs.settings import Settings
from processors.corrections.factors import PILEUP_INPUT
from processors.corrections.files import CorrectionFiles
from processors.corrections.lookup import CorrectionTable
from processors.samples.run_ranges import list_eras_of_run

SETTINGS = Settings()
PILEUP_DIRECTORIES = {
    "2016preVFP": "2016preVFP_UL",
    "2016postVFP": "2016postVFP_UL",
    "2017": "2017_UL",
    "2018": "2018_UL",
    "2022": "2022_Summer22",
    "2022EE": "2022_Summer22EE",
    "2023": "2023_Summer23",
    "2023BPix": "2023_Summer23BPix",
}


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        ("2016APV", "2016preVFP"),
        ("2016_PreVFP", "2016preVFP"),
        ("2016_PostVFP", "2016postVFP"),
        ("UL17", "2017"),
        ("2022_preEE", "2022"),
        ("2022_postEE", "2022EE"),
        ("2022ee", "2022EE"),
        ("2023_preBPix", "2023"),
        ("2023_BPix", "2023BPix"),
        ("Summer24", "2024"),
    ],
)
def test_spelling_resolves_to_its_era(spelling, expected):
    assert SETTINGS.resolve_era_name(spelling) == expected


@pytest.mark.parametrize("spelling", ["2016", "UL16", "UL2016", "2016_UL"])
def test_ambiguous_year_is_refused_with_the_choices(spelling):
    with pytest.raises(UserError, match=r"ambiguous\. Use one of 2016preVFP, 2016postVFP\."):
        SETTINGS.resolve_era_name(spelling)


@pytest.mark.parametrize(("group", "energy", "luminosity"), [("run2", 13, 137.6), ("run3", 13.6, 172.4)])
def test_group_has_its_energy_and_total_luminosity(group, energy, luminosity):
    eras = [SETTINGS.eras[name] for name in presets.list_groups()[group]]
    assert {era.energy for era in eras} == {energy}
    assert sum(era.luminosity for era in eras) == pytest.approx(luminosity, abs=0.06)


@pytest.mark.parametrize("year", ["2016", "2017", "2018", "2022", "2024"])
def test_each_certified_run_is_in_one_era_of_its_year(shared_directory, year):
    (path,) = (shared_directory / "public/golden").glob(f"*Collisions*{year[2:]}_*")
    eras_by_run = [list_eras_of_run(int(run), SETTINGS) for run in json.loads(path.read_text())]
    assert {len(eras) for eras in eras_by_run} == {1}
    assert {eras[0] for eras in eras_by_run} == {name for name in SETTINGS.eras if name.startswith(year)}


@pytest.mark.parametrize("name", PILEUP_DIRECTORIES)
def test_pileup_weights_match_correctionlib(shared_directory, name):
    era = SETTINGS.eras[name]
    pog_directory = shared_directory / "public/pog"
    table = CorrectionTable.load(CorrectionFiles.from_era(pog_directory, era, name), era.pileup, [PILEUP_INPUT])
    corrections = correctionlib.CorrectionSet.from_file(f"{pog_directory}/{PILEUP_DIRECTORIES[name]}/puWeights.json.gz")
    (correction,) = corrections.values()
    pileup = np.arange(12.5, 48)
    for key, expected_key in zip(era.pileup.keys, ("nominal", "up", "down"), strict=True):
        expected = [correction.evaluate(value, expected_key) for value in pileup]
        np.testing.assert_array_equal(table(lambda _: pileup, key), expected)
