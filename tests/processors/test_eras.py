"""Each dataset gets the corrections and the luminosity of its own era."""

import awkward as ak
import correctionlib
import numpy as np
import pytest

from tests import support
from tests.processors.collision_analysis import build_collision_branches
from tools import nanoaod


@pytest.mark.slow
def test_data_gets_jet_corrections_of_its_run_period(shared_directory, example_branches, run_tthcp, tmp_path):
    collisions = build_collision_branches(example_branches)
    (tmp_path / "certified.json").write_text('{"7": [[0, 9]]}')
    dataset_list = support.write_single_dataset(
        tmp_path,
        [nanoaod.write_file(tmp_path / "a.root", collisions)],
        isMC=False,
        year=2018,
        era="B",
        primaryDataset="EGamma",
    )
    settings = (
        f"corrections.folder={shared_directory}/public/pog",
        f"eras.2018.certified={tmp_path}/certified.json",
        "unblind=true",
    )
    table = support.read_table(run_tthcp("process", "--datasets", dataset_list, "--set", *settings).output, "sample")
    corrections = correctionlib.CorrectionSet.from_file(f"{shared_directory}/public/pog/2018_UL/jet_jerc.json.gz")
    for row in range(20):
        event = ak.Array(collisions)[collisions["event"] == table["event"][row]][0]
        jet_index = np.argmin(
            abs(event.Jet_eta - table["eta_higgs_b1"][row]) + abs(event.Jet_phi - table["phi_higgs_b1"][row])
        )
        raw_pt = float(event.Jet_pt[jet_index]) * (1 - float(event.Jet_rawFactor[jet_index]))
        inputs = map(
            float, (event.Jet_area[jet_index], event.Jet_eta[jet_index], raw_pt, event.Rho_fixedGridRhoFastjetAll)
        )
        assert table["pt_higgs_b1"][row] == pytest.approx(
            raw_pt * corrections.compound["Summer19UL18_RunB_V5_DATA_L1L2L3Res_AK4PFchs"].evaluate(*inputs)
        )


@pytest.mark.slow
def test_each_year_is_scaled_to_its_luminosity(example_branches, run_tthcp, tmp_path):
    datasets = {}
    for year, rows in (("samples", slice(2000)), ("other", slice(2000, 4000))):
        for name, metadata in (("tth_bb", support.SIGNAL), ("ttbb", support.BACKGROUND | {"process": "ttbb"})):
            file = nanoaod.write_file(
                tmp_path / f"{name}{year}.root", nanoaod.take_events(example_branches[name][0], rows)
            )
            datasets[f"{name}_{year}"] = {
                "files": [file],
                "metadata": metadata | {"year": year, "sum_of_weights": "events"},
            }
    era = "eras.other={luminosity: 500, taggers: {DeepJet: {branch: Jet_btagDeepFlavB, threshold: 0.5}}}"
    run = run_tthcp("fit", "--datasets", support.write_dataset_list(tmp_path, datasets), "--set", era)
    assert [run.datasets[f"ttbb_{year}"]["cutflow"][0]["yield"] for year in ("samples", "other")] == pytest.approx(
        [240_000, 40_000]
    )
    fit = run.read_json("fit.json")
    assert fit["luminosity_fb"] == 3500
    assert list(fit["binning"]) == ["dilepton_samples", "dilepton_other"]
    assert np.sum(fit["templates"]["ttbb"]["values"]) == pytest.approx(
        sum(run.datasets[f"ttbb_{year}"]["cutflow"][-1]["yield"] for year in ("samples", "other"))
    )
