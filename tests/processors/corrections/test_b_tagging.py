"""b-tag scale factors, against plain loops over correctionlib."""

import math
from collections import Counter
from dataclasses import replace

import awkward as ak
import numpy as np
import pytest

from processors.corrections.b_tagging import EventKeys
from processors.samples.sample import Sample
from tests.processors.corrections.cms_eras import EraEvents, build_events, list_object_values
from tests.processors.corrections.jet_eras import JET_NAMES, RUN_2_ERAS, JetEvents
from tests.processors.corrections.small_tables import build_processor, write_corrections
from tools import nanoaod
from tools.example_corrections import build_binning, build_category, build_correction
from tthcp.storage.event_store import SHIFTED
from tthcp.storage.labels import decode_labels
from tthcp.storage.table_blocks import TableReader

pytestmark = pytest.mark.slow

JET_FIELDS = ("hadronFlavour", "eta", "pt", "btag")
PT_EDGES = [50, 80, 150]


def compute_shape_factor(table, jets, event_index, key):
    """Return one event's unnormalised factor. The cferr sources apply to charm jets, and the others to the rest."""
    return math.prod(
        table.evaluate(key if (flavour == 4) == ("cferr" in key) else "central", flavour, abs(eta), pt, score)
        for flavour, eta, pt, score in list_object_values(jets, event_index, *JET_FIELDS)
    )


@pytest.fixture(scope="module", params=[year for year in JET_NAMES if year != "2024"])
def year(request):
    return request.param


def select_central_jets(era: JetEvents):
    jets = era.objects.take_events(np.arange(40)).jets
    return jets.filter((jets["pt"] > 30) & (np.abs(jets["eta"]) < 2.4))


def test_thresholds_match_file(shared_directory, cms_branches, year):
    era = JetEvents(shared_directory, year, cms_branches, "")
    for tagger in era.settings.eras[year].taggers.values():
        table = era.load_file("btagging")[f"{tagger.prefix}_wp_values"]
        thresholds = tagger.list_named_points()
        keys = ["L", "M", "T"] if year in RUN_2_ERAS else ["L", "M", "T", "XT", "XXT"]
        assert list(thresholds.values()) == [table.evaluate(key) for key in keys]
        assert tagger.threshold == thresholds["medium"]


def test_shape_factors_preserve_yield_per_jet_multiplicity(shared_directory, cms_branches, year):
    era = JetEvents(shared_directory, year, cms_branches, "b_tagging")
    b_tagging = replace(era.corrections.b_tagging, jes_keys=("up_jes",))
    table = era.load_file("btagging")["deepJet_shape"]
    jets = select_central_jets(era)
    weights = np.random.default_rng(0).uniform(0.5, 2, jets.event_count)
    measurement = b_tagging.compute_measurement(b_tagging.compute_sums(jets, weights))
    factors_by_key = {
        "central": b_tagging.compute_nominal(jets, measurement, Counter()),
        "up_jes": b_tagging.compute_nominal(
            jets, measurement, Counter(), jes_keys=EventKeys(["up_jes"], np.zeros(jets.event_count, int))
        ),
    }
    for name, (_, up, down) in b_tagging.compute_variations(jets, measurement).items():
        source = name.removeprefix("btag_")
        factors_by_key |= {f"up_{source}": up, f"down_{source}": down}
    multiplicities = np.clip(jets.count_per_event(), 3, 6)
    assert len({factors.tobytes() for factors in factors_by_key.values()}) == 18
    for key, factors in factors_by_key.items():
        unnormalised = np.array([compute_shape_factor(table, jets, index, key) for index in range(jets.event_count)])
        for multiplicity in np.unique(multiplicities):
            rows = multiplicities == multiplicity
            normalisation = weights[rows].sum() / (weights[rows] @ unnormalised[rows])
            np.testing.assert_allclose(factors[rows], unnormalised[rows] * normalisation, rtol=1e-9)


def test_working_point_factors_match_correctionlib(shared_directory, cms_branches, year):
    era = JetEvents(shared_directory, year, cms_branches, "b_tagging", "corrections.b_tagging=working_point")
    b_tagging = era.corrections.b_tagging
    tables = era.load_file("btagging")
    jets = select_central_jets(era)
    measurement = b_tagging.compute_measurement(b_tagging.compute_sums(jets, np.ones(jets.event_count)))
    variations = b_tagging.compute_variations(jets, measurement)
    threshold = tables["deepJet_wp_values"].evaluate("M")
    is_tagged = jets["btag"] > threshold
    pt_bins = np.digitize(jets["pt"], PT_EDGES)
    parts = ("_correlated", "_uncorrelated")
    # These files of 2022 have only a total for light jets.
    sources = [("heavy", part) for part in parts] + [("light", part) for part in ([""] if "2022" in year else parts)]
    assert list(variations) == [f"btag_{group}{part}" for group, part in sources]
    for group, part in sources:
        table = tables["deepJet_" + ("comb" if group == "heavy" else "incl" if year in RUN_2_ERAS else "light")]
        expected = np.ones((3, jets.event_count))
        for index in np.flatnonzero((jets["hadronFlavour"] > 0) == (group == "heavy")):
            flavour, eta, pt = (jets[field][index].item() for field in ("hadronFlavour", "eta", "pt"))
            is_in_bin = (jets["hadronFlavour"] == flavour) & (pt_bins == pt_bins[index])
            efficiency = (is_tagged[is_in_bin].sum() + 0.5) / (is_in_bin.sum() + 1)
            keys = ("central", f"up{part}", f"down{part}")
            factors = np.array([table.evaluate(key, "M", flavour, abs(eta), min(pt, 999.99999)) for key in keys])
            assert factors[1] > factors[0] > factors[2]
            if not is_tagged[index]:
                factors = np.maximum(1 - factors * efficiency, 0) / (1 - efficiency)
            expected[:, jets.event_index[index]] *= factors
        np.testing.assert_allclose(variations[f"btag_{group}{part}"], expected, rtol=1e-7)


def test_2024_uses_working_points_and_counts_only_central_jets(shared_directory, cms_branches, tmp_path):
    def build_table(suffix):
        factors = {"central": 0.9, "up": 1.0, "down": 0.8}
        node = build_category({key: build_binning("abseta", [0, 2.5], [value]) for key, value in factors.items()})
        table = build_correction(f"UParTAK4_{suffix}", "systematic abseta", node)
        return table | {"inputs": [*table["inputs"], {"name": "working_point", "type": "string"}]}

    thresholds = build_correction("UParTAK4_wp_values", "systematic", build_category({"M": 0.1272}))
    files = write_corrections(tmp_path, thresholds, build_table("comb"), build_table("light"))
    era = JetEvents(
        shared_directory, "2024", cms_branches, "b_tagging", "eras.2024.b_tagging.file=table.json", files=files
    )
    assert era.corrections.list_variation_names()[::2] == ["btag_heavy_2024Up", "btag_light_2024Up"]
    jets = era.objects.jets
    is_central = np.abs(jets["eta"]) < 2.5
    sums = era.corrections.b_tagging.compute_sums(jets, np.ones(jets.event_count))
    assert sums["all"].sum() == is_central.sum() < len(jets)
    assert sums["tagged"].sum() == (is_central & (jets["btag"] > 0.1272)).sum()


@pytest.mark.parametrize(("field", "value"), [("eta", 2.6), ("btag", -1)])
def test_untaggable_jet_gets_factor_one(era: EraEvents, field, value):
    b_tagging = era.corrections.b_tagging
    jets = era.select_jets()
    measurement = {"central": [1.0] * 4}
    is_first = np.arange(len(jets)) == 0
    modified_jets = jets.with_fields(**{field: np.where(is_first, value, jets[field])})
    diagnostic_counts = Counter()
    actual = b_tagging.compute_nominal(modified_jets, measurement, diagnostic_counts)
    np.testing.assert_array_equal(actual, b_tagging.compute_nominal(jets.filter(~is_first), measurement, Counter()))
    assert diagnostic_counts["b_tagging: outside its range in η or score, factor 1"] == 1


def test_jes_shift_uses_matching_b_tag_factor(example_branches, tmp_path):
    factors = {"central": 1.0, "up_jes": 1.1, "down_jes": 0.8}
    tables = {key: build_binning("discriminant", [0, 1.01], [factor]) for key, factor in factors.items()}
    write_corrections(
        tmp_path,
        build_correction("tagger_shape", "systematic discriminant", build_category(tables)),
        build_correction("jet_energy_uncertainty", "JetPt", build_binning("JetPt", [0, 9000], [0.02])),
        file_name="corrections.json",
    )
    config = {
        "corrections": {"off": ["electron_id", "muon_id"]},
        "eras": {"example": {"directory": str(tmp_path), "b_tagging": {"shape_sources": []}}},
    }
    processor, sample = build_processor(tmp_path, config)
    sample = replace(sample, b_tagging=dict.fromkeys(factors, (1.0,) * 4))
    branches = nanoaod.take_events(example_branches["ttbb"][0], slice(60)) | {"genWeight": np.ones(60, np.float32)}
    # Charm jets keep their central factor under a JES shift, so every jet is made a b jet.
    branches["Jet_hadronFlavour"] = ak.full_like(branches["Jet_hadronFlavour"], 5)
    file = processor.build_tables(build_events(processor.settings, sample, branches), sample).files[SHIFTED]
    shifted = decode_labels(TableReader(file).read_rows())
    jet_counts = shifted["n_b_jets"].astype(float) + shifted["n_other_jets"]
    for shift, key in (("jes_exampleUp", "up_jes"), ("jes_exampleDown", "down_jes")):
        rows = shifted["shift"] == shift
        assert rows.sum() > 5
        np.testing.assert_allclose(shifted["weight"][rows], factors[key] ** jet_counts[rows])


def test_each_shift_takes_its_own_shape_variation(shared_directory, cms_branches):
    era = EraEvents(shared_directory, "2018", cms_branches, "systematics.split_jes=true")
    table = era.load_file("btagging")["deepJet_shape"]
    objects = replace(era.objects, jets=era.select_jets())
    keys = {"jer_2018Up": "central", "jes_HFDown": "down_jesHF", "jes_Absolute_2018Up": "up_jesAbsolute_2018"}
    measured_keys = era.corrections.b_tagging.compute_sums(objects.jets, np.ones(len(objects)))
    normalisations = {key: 1.0 + index for index, key in enumerate(measured_keys)}
    sample = Sample(is_mc=True, b_tagging={key: [value] * 4 for key, value in normalisations.items()})
    shift_index = np.resize([list(era.corrections.shifts).index(shift) for shift in keys], len(objects))
    actual = era.corrections.compute_b_tag_factor(objects, sample, Counter(), shift_index=shift_index)
    expected = [
        normalisations[key] * compute_shape_factor(table, objects.jets, index, key)
        for index, key in enumerate(np.resize(list(keys.values()), len(objects)).tolist())
    ]
    np.testing.assert_allclose(actual, expected, rtol=1e-9)
