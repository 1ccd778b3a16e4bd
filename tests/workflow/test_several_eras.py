"""One command takes the simulation and the pseudo-data of four eras, with the JES by source, to one datacard."""

import json
from dataclasses import replace

import numpy as np
import pytest
import uproot

from stats import export, measurement
from stats.fitting import Fitter
from stats.likelihood import Likelihood
from stats.row_factors import NUISANCES
from tests import support
from tests.stats.readers import Datacard
from tools import nanoaod, several_eras

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:jsonschema.RefResolver is deprecated")]

ASSIGNMENTS = [
    "dilepton.models=[]",
    "dilepton.fit.axes=[{observable: pt_higgs, edges: [0, 120, 1000]}]",
    "dilepton.fit.effective_events=3",
    "dilepton.fit.asymmetries=[]",
    "statistics.luminosities=[]",
    "statistics.refitted_impacts=0",
]


def list_affected_eras(rows, nuisance):
    """Return the effect of a datacard's row on the background of each era, where it has one."""
    columns = zip(rows["bin"], rows["process"], rows[nuisance][1:], strict=True)
    return {
        channel.removeprefix("dilepton_"): effect
        for channel, process, effect in columns
        if process == "ttbb" and effect != "-"
    }


def test_four_eras_give_one_datacard_that_pyhf_reproduces(shared_directory, example_branches, run_tthcp, tmp_path):
    import pyhf

    samples = {
        process: (nanoaod.take_events(example_branches[name][0], slice(600)), {"genEventSumw": total}, metadata)
        for process, name, total, metadata in (
            ("ttH", "tth_bb", 100.0, support.SIGNAL),
            ("ttbb", "ttbb", 3000.0, support.BACKGROUND | {"top_pt": False}),
        )
    }
    arguments = several_eras.write_analysis(tmp_path, samples, shared_directory / "public/pog")
    run = run_tthcp("fit", *arguments, "--set", *ASSIGNMENTS)
    assert run.status == 0, run.stderr
    assert run.read_json("fit.json")["observed"]

    directory = run.output / "dilepton"
    text = (directory / "combine/datacard.txt").read_text()
    lines = [line.split() for line in text.splitlines()]
    rows = {line[0]: line[1:] for line in lines} | {"process": next(line[1:] for line in lines if line[0] == "process")}
    assert list_affected_eras(rows, "lumi_13TeV_correlated") == {"2017": "1.009", "2018": "1.02"}
    assert list_affected_eras(rows, "lumi_13p6TeV_222324") == {"2022EE": "1.0138", "2023": "1.0017"}
    expected_eras = {
        "CMS_scale_j_Absolute": list(several_eras.PERIODS),
        "CMS_scale_j_Absolute_2018": ["2018"],
        "CMS_res_j_2022EE": ["2022EE"],
        "CMS_eff_m_id_13TeV": ["2017", "2018"],
        "CMS_btag_fullShape_hfstats1_2023": ["2023"],
        "pdf_alphas": list(several_eras.PERIODS),
    }
    assert {name: list(list_affected_eras(rows, name)) for name in expected_eras} == expected_eras

    stored = measurement.decode(run.read_json("model.json"))
    model = replace(export.prepare(stored.model).model, frozen_errors=True)
    likelihood = Likelihood(model, stored.data)
    angles = np.array([0.0, 50.0, 90.0])
    fits = Fitter(likelihood).fit_at_angles(angles)
    prediction = likelihood.predict_yields(fits.parameters)
    gammas, _ = likelihood.profile_bin_factors(prediction, np.zeros(len(angles), int))
    workspace = pyhf.Workspace(json.loads((directory / "workspace.json").read_text()))
    pdf = workspace.model()
    twice_nlls = []
    for alpha, parameters, gamma in zip(angles, fits.parameters, gammas, strict=True):
        values = dict(zip(likelihood.nuisances, parameters[NUISANCES], strict=True)) | export.factors(1.0, alpha)
        values |= {f"staterror_{name}": gamma[bins] for name, bins in model.channel_slices.items()}
        pyhf_parameters = np.hstack([values[name] for name in pdf.config.par_order])
        twice_nlls.append(-2 * pdf.logpdf(pyhf_parameters, workspace.data(pdf))[0])
    assert np.ptp(fits.deviance) > 0.01
    assert np.ptp(twice_nlls - fits.deviance) < 1e-6

    with uproot.open(directory / "combine/shapes.root") as shapes:
        np.testing.assert_array_equal(Datacard(text, lambda _: shapes).read_counts(), stored.data)
