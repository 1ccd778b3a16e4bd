"""Corrections and their variations in the outputs of the process stage."""

import numpy as np
import pytest
import uproot

from tests import support
from tools import nanoaod

pytestmark = pytest.mark.slow


@pytest.fixture
def process_2018(shared_directory, example_branches, run_tthcp, tmp_path):
    """Return a function that processes 600 signal events with CMS's 2018 corrections, and any further settings."""
    branches = nanoaod.add_cms_branches(nanoaod.take_events(example_branches["tth_bb"][0], slice(600)))
    path = nanoaod.write_file(tmp_path / "a.root", branches, {"genEventSumw": 9.0})
    dataset_list = support.write_single_dataset(tmp_path, [path], **support.SIGNAL, year="UL2018")

    def run_process(*arguments, **options):
        pog_setting = f"corrections.folder={shared_directory}/public/pog"
        return run_tthcp("process", "--datasets", dataset_list, "--set", pog_setting, *arguments, **options)

    return run_process


def test_nominal_is_independent_of_systematics(process_2018):
    varied = process_2018()
    unvaried = process_2018("systematics.enabled=false", output="unvaried")
    assert varied.datasets["sample"]["cutflow"] == unvaried.datasets["sample"]["cutflow"]
    expected = support.read_table(unvaried.output, "sample")
    actual = support.read_table(varied.output, "sample")
    np.testing.assert_equal({column: actual[column] for column in expected}, expected)


def test_variations_are_independent_of_chunk_size(process_2018):
    whole = process_2018()
    chunked = process_2018("--chunksize", 70, output="chunked")
    support.assert_same_results(whole.output, chunked.output, rtol=1e-12)
    np.testing.assert_equal(
        support.read_table(chunked.output, "sample", "shifted_events", sort_keys=("shift", "event")),
        support.read_table(whole.output, "sample", "shifted_events", sort_keys=("shift", "event")),
    )


def test_varied_histograms_match_tables(process_2018):
    run = process_2018()
    summary = run.datasets["sample"]
    assert len(summary["weight_variations"]) == 46
    assert len(summary["shifts"]) == 6
    assert summary["luminosity_fb"] == 59.83
    nominal = support.read_table(run.output, "sample")
    shifted = support.read_table(run.output, "sample", "shifted_events")
    is_jes_down = shifted["shift"] == "jes_2018Down"
    with uproot.open(run.output / "dilepton/histograms.root") as file:
        pileup_yield = file["sample/odd/m_tt_pileupUp"].values().sum()
        jes_yield = file["sample/m_tt_jes_2018Down"].values().sum()
    assert pileup_yield == pytest.approx(nominal["weight_odd"] @ nominal["factor_pileupUp"])
    assert jes_yield == pytest.approx(shifted["weight"][is_jes_down].sum())
    assert (shifted["shift"] == "jes_2018Up").sum() > is_jes_down.sum()


def test_zero_shift_equals_nominal(example_branches, run_tthcp, tmp_path):
    branches = nanoaod.take_events(example_branches["tth_bb"][0], slice(500))
    branches |= {f"MET_MetUnclustEnUpDelta{axis}": np.zeros(500, np.float32) for axis in "XY"}
    path = nanoaod.write_file(tmp_path / "a.root", branches, {"genEventSumw": 9.0})
    dataset_list = support.write_single_dataset(tmp_path, [path], year="example")
    run = run_tthcp("process", "--datasets", dataset_list, "--set", "eras.example.unclustered=true")
    nominal = support.read_table(run.output, "sample")
    shifted = support.read_table(run.output, "sample", "shifted_events")
    rows = shifted["shift"] == "unclustered_exampleUp"
    columns = shifted.keys() - {"shift", "region"}
    np.testing.assert_equal({name: shifted[name][rows] for name in columns}, {name: nominal[name] for name in columns})


def test_invalid_correction_settings_are_refused(process_2018, tmp_path):
    process_2018(f"corrections.folder={tmp_path}").assert_user_error("2018_UL/", "corrections.folder")
    process_2018("eras.2018.pileup.name=Collisions18").assert_user_error(
        "did you mean 'Collisions18_UltraLegacy_goldenJSON'"
    )
    process_2018("corrections.b_tagging=working_point", "dilepton.selection.b_tag=0.5").assert_user_error(
        "not a working point"
    )
    process_2018("branches.Jet_btag=Jet_chEmEF").assert_user_error("are for Jet_btagDeepFlavB")
    process_2018("luminosity=300").assert_user_error("eras.2018.luminosity")


def test_v15_file_takes_2022_corrections(shared_directory, run_tthcp, tmp_path):
    path = shared_directory / "public/nanoaod/nano_tt_v15.root"
    dataset_list = support.write_single_dataset(tmp_path, [path], sum_of_weights="events", year=2022)
    run = run_tthcp("process", "--datasets", dataset_list, "--set", f"corrections.folder={shared_directory}/public/pog")
    summary = run.datasets["sample"]
    assert {"jet_id", "jet_veto", "b_tagging"} <= set(summary["corrections"])
    assert summary["cutflow"][0]["yield"] == pytest.approx(0.08 * 7980)
