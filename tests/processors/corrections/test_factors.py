"""The pile-up and prefiring weights against plain loops over CMS's files, and an object outside its table."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from tests.processors.corrections.cms_eras import EraEvents

pytestmark = pytest.mark.slow


def test_pileup_and_prefiring_match_correctionlib(era: EraEvents):
    table = era.load_file("puWeights")[era.names.pileup]
    expected = {
        "pileup": [
            [table.evaluate(row["Pileup_nTrueInt"], key) for row in era.records] for key in ("nominal", "up", "down")
        ]
    }
    if era.year == "2018":
        expected["prefiring"] = [
            [row[f"L1PreFiringWeight_{key}"] for row in era.records] for key in ("Nom", "Up", "Dn")
        ]
    assert era.corrections.factors.keys() & {"pileup", "prefiring"} == expected.keys()
    for name, values in expected.items():
        actual = era.corrections.factors[name].evaluate(era.objects, Counter(), with_variations=True)
        np.testing.assert_allclose(actual, values, rtol=1e-12)


def test_muon_below_range_takes_first_bin(era: EraEvents):
    diagnostic_counts = Counter()

    def evaluate_at(pt):
        leptons = era.objects.leptons.with_fields(pt=np.full(len(era.objects.leptons), pt))
        objects = replace(era.objects, leptons=leptons)
        return era.corrections.factors["muon_id"].evaluate(objects, diagnostic_counts, with_variations=False)

    np.testing.assert_array_equal(evaluate_at(10.0), evaluate_at(15.5))
    assert diagnostic_counts["muon_id: outside its range"] == (era.objects.leptons["flavour"] == 13).sum()
