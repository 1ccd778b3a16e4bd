"""CMS's own ttH(γγ) simulation and collision data in the diphoton channel, against an independent selection."""

from collections import Counter

import numpy as np
import pytest

from configs.metadata import CPMetadata, MatrixElementOptions
from processors import weights
from processors.samples.sample import Sample
from tests import support
from tests.processors.diphoton import plain_selection
from tests.processors.diphoton.plain_selection import Cuts
from tools.reweighting_constants import build_event_view

pytestmark = pytest.mark.slow

SIGNAL_FILE = "public/nanoaod/ttH_M125_2017.root"
GENERATOR_BRANCHES = ("GenPart_", "Generator_id", "genWeight")
DATA_FILE = "public/nanoaod/EGamma_F_Skim.root"


@pytest.fixture(scope="module")
def signal_events(shared_directory):
    events = plain_selection.read_events(shared_directory / SIGNAL_FILE, *GENERATOR_BRANCHES)
    return plain_selection.prepare_2017_simulation(events, shared_directory / "public/pog")


@pytest.fixture(scope="module")
def data_events(shared_directory):
    events = plain_selection.read_events(shared_directory / DATA_FILE)
    return plain_selection.prepare_2022f_data(events, shared_directory / "public/pog")


@pytest.fixture
def process_file(shared_directory, run_tthcp, tmp_path):
    """Return a function that processes one file, and returns the run and its cutflow's event counts."""

    def run_process(path, metadata, *assignments):
        datasets = {"sample": {"files": [shared_directory / path], "metadata": metadata}}
        options = ("--channel", "diphoton", "--datasets", support.write_dataset_list(tmp_path, datasets))
        run = run_tthcp("process", *options, "--set", f"corrections.folder={shared_directory}/public/pog", *assignments)
        assert run.status == 0, run.stderr
        cutflow = run.read_json("summary.json", "diphoton")["datasets"]["sample"]["cutflow"]
        return run, {step["step"]: step["events"] for step in cutflow}

    return run_process


@pytest.fixture
def process_signal(process_file):
    metadata = {"year": 2017, "xsec": 0.00115, "sum_of_weights": "events", "cp": "matrix-element"}
    return lambda *assignments: process_file(SIGNAL_FILE, metadata, *assignments)


@pytest.fixture
def process_data(shared_directory, process_file):
    metadata = {"isMC": False, "year": "2022EE", "era": "F", "primaryDataset": "EGamma"}
    certified = f"eras.2022EE.certified={shared_directory}/public/golden/Cert_Collisions2022_355100_362760_Golden.json"
    return lambda *assignments: process_file(DATA_FILE, metadata, certified, "unblind=true", *assignments)


def test_2017_signal_matches_plain_selection(signal_events, process_signal):
    expected = plain_selection.compute_cutflow(signal_events, Cuts(b_tag=0.304))
    assert expected["diphoton kinematics"] > 0
    assert process_signal()[1] == {"read": 100, **expected, "reconstructed": expected["selected"]}


def test_loose_2017_signal_matches_plain_selection(signal_events, process_signal):
    """No event passes the default cuts, so this test checks the cuts on jets and the tables' weights."""
    expected = plain_selection.compute_cutflow(signal_events, Cuts(b_tag=0.0532, photon_id=1))
    run, cutflow = process_signal(
        "diphoton.selection={b_tag: loose, photon: {id: loose}}", "corrections.off=[jet_resolution, b_tagging]"
    )
    assert expected["selected"] > 0
    assert cutflow == {"read": 100, **expected, "reconstructed": expected["selected"]}
    table = support.read_table(run.output, "sample", channel="diphoton")
    assert (np.abs(table["m_higgs"] - 125) < 10).all()
    assert (table["weight_odd"] / table["weight_even"] > 0).all()


def test_2022ee_data_matches_plain_selection(data_events, process_data):
    expected = plain_selection.compute_cutflow(data_events, Cuts(b_tag=0.3196))
    assert expected["MET filters"] > 0
    assert process_data()[1] == {"read": 100, "certified": 100, **expected, "reconstructed": 0}


def test_loose_2022ee_data_matches_plain_selection(data_events, process_data):
    """No event with a diphoton trigger has a lepton, so this test takes electrons as photons."""
    cuts = Cuts(
        b_tag=0.3196,
        triggers=("HLT_Ele30_WPTight_Gsf",),
        photon_id=0,
        photon_pt=10,
        electron_veto=False,
        min_mass=40,
        lepton_separation=0,
    )
    expected = plain_selection.compute_cutflow(data_events, cuts)
    _, cutflow = process_data(
        "eras.2022EE.diphoton_streams.EGamma.triggers=[HLT_Ele30_WPTight_Gsf]",
        "diphoton.selection={diphoton_mass: 40, photon_lepton_separation: 0}",
        "diphoton.selection.photon={id: none, pt: 10, electron_veto: false}",
    )
    assert expected["diphoton kinematics"] > 0
    assert cutflow == {"read": 100, "certified": 100, **expected, "reconstructed": expected["selected"]}


def test_2017_signal_has_plausible_cp_weights(signal_events):
    branches = {name: values for name, values in signal_events.items() if name.startswith(GENERATOR_BRANCHES)}
    sample = Sample(is_mc=True, cp=CPMetadata(angle=0, matrix_element=MatrixElementOptions()))
    nominal = branches["genWeight"].to_numpy().astype(np.float64)
    columns = weights.compute_coupling_weights(build_event_view(branches), sample, np.arange(100), nominal, Counter())
    assert np.isfinite(list(columns.values())).all()
    np.testing.assert_array_equal(columns["weight_even"], nominal)
    assert (columns["weight_odd"] / nominal > 0).all()
    # MadGraph gives σ(90°) / σ(0°) = 0.43 at 13.6 TeV. The interference integrates to 0.
    for name, expected in (("weight_odd", 0.43), ("weight_int", 0.0)):
        factors = columns[name] / nominal
        # With 29% negative weights, the unweighted mean is the more precise check.
        for event_weights, max_error in ((nominal, 0.2), (np.ones(100), 0.08)):
            mean = np.average(factors, weights=event_weights)
            error = np.linalg.norm(event_weights * (factors - mean)) / event_weights.sum()
            assert abs(mean - expected) < 2 * error < 2 * max_error
