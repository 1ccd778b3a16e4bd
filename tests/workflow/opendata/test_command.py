"""`tthcp --opendata` with its bundled configuration, on stand-in files behind a mock portal."""

import numpy as np
import pytest
import uproot

from configs.settings import Settings
from tests.workflow.inputs.mock_server import serve_responses
from tests.workflow.opendata import mock_portal
from tools import nanoaod
from workflow.opendata.preparation import ERA

RUNS = {"G": 278820, "H": 281613}
POGS = {
    "BTV": ["btagging"],
    "EGM": ["electron"],
    "JME": ["jet_jerc", "jetvetomaps", "jmar", "met"],
    "LUM": ["puWeights"],
    "MUO": ["muon_Z"],
}


def encode_collision_file(path, branches, metadata):
    """Return a stream's share of `branches` as collision data, in the luminosity blocks 1 to 4 of its period."""
    triggers = Settings().eras[ERA].streams[metadata["primaryDataset"]].triggers
    branches = {name: values for name, values in branches.items() if not name.startswith(("gen", "Gen", "LHE"))}
    event_count = len(branches["event"])
    branches["run"] = np.full(event_count, RUNS[metadata["era"]], np.uint32)
    branches["luminosityBlock"] = np.arange(event_count, dtype=np.uint32) % 4 + 1
    nanoaod.write_file(path, nanoaod.take_events(branches, np.any([branches[name] for name in triggers], axis=0)))
    with uproot.update(path) as file:
        tree = file.mktree("LuminosityBlocks", {"run": np.uint32, "luminosityBlock": np.uint32})
        tree.extend({"run": branches["run"][:4], "luminosityBlock": branches["luminosityBlock"][:4]})
    return path.read_bytes()


def build_stand_in_responses(example_branches, pog_directory, directory, event_count, names=mock_portal.ENTRIES):
    """Return a portal whose datasets `names` hold the example's events, and whose archive has CMS's 2016 files."""
    samples = {
        name: nanoaod.add_cms_branches(nanoaod.take_events(branches, slice(event_count)))
        for name, (branches, _) in example_branches.items()
    }
    files = {name: [b"unread"] for name in mock_portal.ENTRIES}
    for name in names:
        metadata = mock_portal.ENTRIES[name]["metadata"]
        path = directory / f"{name}.root"
        if "xsec" in metadata:
            branches = samples["tth_bb" if "cp" in metadata else "ttbb"]
            branches = branches | {"event": branches["event"] + int(mock_portal.ENTRIES[name]["record"]) * 10**7}
            totals = {"genEventSumw": 500 * float(np.sum(branches["genWeight"]))}
            files[name] = [nanoaod.write_file(path, branches, totals).read_bytes()]
        else:
            files[name] = [encode_collision_file(path, samples["ttbb"], metadata)]
    correction_files = {
        f"POG/{pog}/2016postVFP_UL/{stem}.json.gz": (pog_directory / f"2016postVFP_UL/{stem}.json.gz").read_bytes()
        for pog, stems in POGS.items()
        for stem in stems
    }
    return mock_portal.build_responses(files, correction_files)


@pytest.mark.slow
def test_partial_run_is_blind_and_scaled_to_its_files(example_branches, shared_directory, run_tthcp, tmp_path):
    names = ["MuonEG_G", "ttHTobb_ttTo2L2Nu", "TTZToQQ"]
    responses = build_stand_in_responses(example_branches, shared_directory / "public/pog", tmp_path, 600, names)
    with serve_responses(responses) as portal:
        run = run_tthcp(
            *(
                "process",
                "--opendata",
                "--max-files",
                1,
                "--set",
                f"only_datasets={names}",
                "systematics.enabled=false",
            ),
            f"opendata={{portal: '{portal.url}', protocols: [http], cache_directory: {tmp_path}/cache}}",
        )
    assert run.status == 0, run.stderr
    datasets = run.read_json("summary.json")["datasets"]
    assert datasets["TTZToQQ"]["luminosity_fb"] == pytest.approx(16.393 * 10 / 144, rel=1e-5)
    assert datasets["MuonEG_G"]["reconstructed"] == 0 < datasets["MuonEG_G"]["region_yields"]["three_b"]
    assert datasets["ttHTobb_ttTo2L2Nu"]["terms"] == ["even", "odd", "int"]
    assert {"pileup", "b_tagging", "jet_resolution"} <= set(datasets["TTZToQQ"]["corrections"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--max-files", 1], "only to --opendata"),
        (["--opendata", "a.root"], "takes no files"),
        (["--opendata", "--channel", "diphoton"], "dilepton channel"),
    ],
)
def test_contradictory_arguments_are_refused(run_tthcp, tmp_path, arguments, message):
    with serve_responses({}) as portal:
        section = f"opendata={{portal: '{portal.url}', cache_directory: {tmp_path}/cache}}"
        run_tthcp(*arguments, "--set", section).assert_user_error(message)
    assert portal.requested_paths == []
