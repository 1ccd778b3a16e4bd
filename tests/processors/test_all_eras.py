"""Every CMS era through `process` in both channels, on stand-ins for NanoAOD and with CMS's correction files."""

import re

import numpy as np
import pytest

from tests import support
from tools import nanoaod

LUMINOSITIES = {
    "2016preVFP": 19.5,
    "2016postVFP": 16.8,
    "2017": 41.48,
    "2018": 59.83,
    "2022": 7.98,
    "2022EE": 26.67,
    "2023": 18.06,
    "2023BPix": 9.69,
    "2024": 109.95,
}
SAMPLE_BY_CHANNEL = {"dilepton": "ttbb", "diphoton": "tth_aa"}
EVENT_COUNT = 500
# Every era has at least these, whatever else it has.
JET_CORRECTIONS = {"jet_scale", "jet_resolution", "jet_veto", "unclustered", "theory"}
FACTORS_BY_CHANNEL = {
    "dilepton": {"pileup", "b_tagging", "electron_reco", "electron_id", "muon_id", "muon_iso", "trigger"},
    "diphoton": {"pileup", "b_tagging", "photon_id", "photon_electron_veto", "photon_energy"},
}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def input_files(tmp_path_factory):
    """The path of each channel's simulation."""
    directory = tmp_path_factory.mktemp("eras")
    paths = {}
    for channel, name in SAMPLE_BY_CHANNEL.items():
        branches, _ = nanoaod.read_branches([support.EXAMPLE / f"{name}.root"])
        branches = nanoaod.add_cms_branches(nanoaod.take_events(branches, slice(EVENT_COUNT)))
        # The power maps the medium threshold of DeepJet to about that of UParT.
        branches["Jet_btagUParTAK4B"] = branches["Jet_btagDeepFlavB"] ** 1.6
        paths[channel] = nanoaod.write_file(directory / f"{name}.root", branches)
    return paths


@pytest.mark.parametrize("channel", SAMPLE_BY_CHANNEL)
@pytest.mark.parametrize("era", LUMINOSITIES)
def test_each_variation_of_an_era_changes_its_events(shared_directory, input_files, run_tthcp, tmp_path, era, channel):
    dataset_list = support.write_single_dataset(tmp_path, [input_files[channel]], year=era, sum_of_weights="events")
    arguments = ["process", "--channel", channel, "--datasets", dataset_list, "--set"]
    arguments += [f"corrections.folder={shared_directory}/public/pog", "systematics.observables=[m_higgs]"]
    arguments += [f"{channel}.models=[]", "systematics.columns=all"]
    expected_corrections = JET_CORRECTIONS | FACTORS_BY_CHANNEL[channel]
    if era == "2024":  # only the jets' files are public
        refused_run = run_tthcp(*arguments)
        refused_run.assert_user_error(*FACTORS_BY_CHANNEL[channel], "muon_momentum")
        arguments.append(re.search(r"corrections\.off=\[.*\]", refused_run.stderr).group())
        expected_corrections = JET_CORRECTIONS
    run = run_tthcp(*arguments)
    assert run.status == 0, run.stderr
    summary = run.read_json("summary.json", channel)["datasets"]["sample"]
    assert summary["cutflow"][0]["yield"] == pytest.approx(support.BACKGROUND["xsec"] * 1000 * LUMINOSITIES[era])
    assert set(summary["corrections"]) >= expected_corrections
    assert all(record["tags"] for record in summary["correction_files"].values())
    assert {f"jes_{era}Up", f"jer_{era}Down"} <= set(summary["shifts"])

    nominal = support.read_table(run.output, "sample", sort_keys=["event"], channel=channel)
    shifted = support.read_table(run.output, "sample", "shifted_events", ["event"], channel)
    assert len(nominal["event"]) >= 10
    columns = [name for name in shifted if name in nominal and nominal[name].dtype.kind == "f"]
    values = {name: nominal[f"factor_{name}"] for name in summary["weight_variations"]}
    unchanged = [name for name, factors in values.items() if np.all(factors == 1)]
    for name in summary["shifts"]:
        values[name] = np.stack([shifted[column][shifted["shift"] == name] for column in columns])
        if np.array_equal(values[name], np.stack([nominal[column] for column in columns]), equal_nan=True):
            unchanged.append(name)
    assert not unchanged
    sources = [name.removesuffix("Up") for name in values if name.endswith("Up")]
    assert not [name for name in sources if np.array_equal(values[f"{name}Up"], values[f"{name}Down"], equal_nan=True)]
