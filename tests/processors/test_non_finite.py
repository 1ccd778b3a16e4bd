"""Events with NaN or infinity in an input branch."""

import itertools

import awkward as ak
import numpy as np
import pytest

from tests import support
from tests.processors.event_files import (
    EVENT_COUNT,
    SIGNAL_NAMES,
    get_summary,
    read_signal,
    write_dataset_list,
    write_rows,
)
from tools import nanoaod


@pytest.mark.parametrize("channel", SIGNAL_NAMES)
def test_dropped_events_are_counted_by_branch(channel, run_tthcp, tmp_path):
    clean = read_signal(channel)
    names = ["MET_pt", "MET_phi", "Jet_btagDeepFlavB", "Jet_mass", "Muon_pfRelIso03_all", "LHEReweightingWeight"]
    names += ["GenPart_pt", "Photon_eta" if channel == "diphoton" else "Electron_eta"]
    invalid = dict(clean)
    expected_counts = {}
    is_dropped = np.zeros(EVENT_COUNT, bool)
    for index, (name, value) in enumerate(zip(names, itertools.cycle([np.nan, np.inf, -np.inf]))):
        values = ak.Array(clean[name])
        is_modified = np.arange(EVENT_COUNT) % 20 == index
        invalid[name] = values + np.where(is_modified, value, 0).astype(np.float32)
        if values.ndim > 1:
            is_modified &= ak.to_numpy(ak.num(values)) > 0
        expected_counts[f"{name}: non-finite, event dropped"] = is_modified.sum()
        is_dropped |= is_modified
    results = {}
    for name, branches in {"invalid": invalid, "filtered": nanoaod.take_events(clean, ~is_dropped)}.items():
        path = write_rows(tmp_path / f"{name}.root", branches)
        datasets = support.write_single_dataset(tmp_path, [path], **support.SIGNAL | {"sum_of_weights": 1e3})
        results[name] = run_tthcp("process", "--datasets", datasets, "--channel", channel, output=name)
    summary = get_summary(results["invalid"], channel, "sample")
    assert summary["counts"] == expected_counts
    assert summary["cutflow"][1]["step"] == "finite inputs"
    assert summary["cutflow"][1]["events"] == (~is_dropped).sum()
    np.testing.assert_equal(*(support.read_table(run.output, "sample", channel=channel) for run in results.values()))


def test_non_finite_variation_input_preserves_nominal_result(run_tthcp, tmp_path):
    branches = nanoaod.add_cms_branches(read_signal())
    is_modified = np.arange(EVENT_COUNT) % 2 == 0
    for name in ("LHEScaleWeight", "MET_MetUnclustEnUpDeltaX"):
        branches[name] = ak.Array(branches[name]) + np.where(is_modified, np.nan, 0).astype(np.float32)
    arguments = ["process", "--datasets", write_dataset_list(tmp_path, [write_rows(tmp_path / "a.root", branches)])]
    arguments += ["--set", "eras.samples={theory: true, unclustered: true}"]
    varied = run_tthcp(*arguments)
    nominal = run_tthcp(*arguments, "systematics.enabled=false", output="nominal")
    assert varied.datasets["sample"]["cutflow"] == nominal.datasets["sample"]["cutflow"]
    assert varied.datasets["sample"]["counts"]["LHEScaleWeight: non-finite, event not varied"] == is_modified.sum()
    table = support.read_table(varied.output, "sample")
    is_unvaried = np.isin(table["event"], np.asarray(branches["event"])[is_modified])
    np.testing.assert_array_equal(table["factor_muRUp"] == 1, is_unvaried)
    shifted = support.read_table(varied.output, "sample", "shifted_events")
    assert np.isin(table["event"][is_unvaried], shifted["event"][shifted["shift"] == "unclustered_samplesUp"]).all()


def test_infinite_eta_of_beam_parton_drops_no_event(run_tthcp, tmp_path):
    branches = dict(read_signal())
    for name in (name for name in branches if name.startswith("GenPart_")):
        extra = {"GenPart_eta": np.inf, "GenPart_genPartIdxMother": -1}.get(name, 0)
        dtype = ak.to_numpy(ak.flatten(branches[name])).dtype
        branches[name] = ak.concatenate([branches[name], np.full((EVENT_COUNT, 1), extra, dtype)], axis=1)
    datasets = write_dataset_list(tmp_path, [write_rows(tmp_path / "a.root", branches)], cp=support.SIGNAL["cp"])
    assert run_tthcp("process", "--datasets", datasets).datasets["sample"]["counts"] == {}
