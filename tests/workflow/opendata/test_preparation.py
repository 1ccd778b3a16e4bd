"""The dataset list, the downloads and the luminosity that `--opendata` prepares, against a mock portal."""

import json
from pathlib import Path

import correctionlib
import numpy as np
import pytest
import uproot

from configs.errors import UserError
from configs.settings import read_layers, resolve_layers
from tests.workflow.inputs.mock_server import serve_responses
from tests.workflow.opendata import mock_portal
from workflow.inputs.datasets import read_list
from workflow.opendata import corrections
from workflow.opendata.preparation import ERA, prepare_open_data

ARCHIVE_PATH = f"/eos/opendata/cms/{corrections.RECORD_ID}/{corrections.ARCHIVE_NAME}"


def encode_block_file(path, run, blocks):
    with uproot.recreate(path) as file:
        tree = file.mktree("LuminosityBlocks", {"run": np.uint32, "luminosityBlock": np.uint32})
        tree.extend({"run": np.full(len(blocks), run, np.uint32), "luminosityBlock": np.array(blocks, np.uint32)})
    return path.read_bytes()


@pytest.fixture(scope="module")
def responses(tmp_path_factory):
    path = tmp_path_factory.mktemp("blocks") / "a.root"
    files = {name: [b"first", b"second"] for name in mock_portal.ENTRIES}
    files["MuonEG_G"] = [encode_block_file(path, 278820, blocks) for blocks in ([1, 2, 9], [2, 3])]
    files["MuonEG_H"] = [encode_block_file(path, 281613, blocks) for blocks in ([4], [5])]
    correction_files = {"./POG/LUM/2016postVFP_UL/puWeights.json.gz": b"weights", "POG/../../outside.json": b""}
    return mock_portal.build_responses(files, correction_files)


@pytest.fixture
def portal(responses):
    with serve_responses(dict(responses)) as server:
        yield server


@pytest.fixture
def prepare(portal, tmp_path):
    """A function that returns the datasets by name, and the settings."""

    def prepare_input(*assignments, **options):
        section = f"opendata={{portal: '{portal.url}', protocols: [http], cache_directory: {tmp_path}/cache}}"
        user_layers = read_layers([], [section, "transfers.retries=0", *assignments])
        open_data = prepare_open_data(user_layers, **options)
        datasets = {dataset.name: dataset for dataset in read_list(open_data.dataset_list)}
        return datasets, resolve_layers([*open_data.layers, *user_layers])

    return prepare_input


def test_full_run_lists_every_file_and_stream(prepare, portal, tmp_path):
    datasets, settings = prepare("opendata.protocols=[xrootd, http]")
    era = settings.eras[ERA]
    periods = {(dataset.metadata.primaryDataset, dataset.metadata.era) for dataset in datasets.values()}
    assert periods - {(None, None)} == {(stream, period) for stream in era.streams for period in "GH"}
    assert [(file.location, *file.replicas) for file in datasets["TTTo2L2Nu"].files] == [
        tuple(f"{server}/eos/opendata/cms/67801/{index}.root" for server in (mock_portal.XROOTD_URL, portal.url))
        for index in range(2)
    ]
    assert era.luminosity == pytest.approx(sum(era.trigger_periods.values())) == pytest.approx(16.39, abs=0.005)
    assert not settings.unblind
    assert "278820" in json.loads(era.certified.read_text())
    assert (settings.corrections.folder / "LUM/2016postVFP_UL/puWeights.json.gz").read_bytes() == b"weights"
    assert not list(tmp_path.rglob("outside.json"))


@pytest.mark.parametrize(("max_files", "recorded"), [(1, 1 + 2 + 3 * 4), (5, 1 + 2 + 3 + 3 * (4 + 5))])
def test_partial_run_has_luminosity_of_its_certified_blocks(prepare, max_files, recorded):
    datasets, settings = prepare(max_files=max_files)
    assert settings.eras[ERA].luminosity == pytest.approx(16.393 * recorded / (36 + 3 * 36), rel=1e-5)
    assert {dataset.metadata.primaryDataset for dataset in datasets.values()} == {None, "MuonEG"}
    assert {len(dataset.files) for dataset in datasets.values()} == {min(max_files, 2)}


def test_second_run_needs_no_request_and_repairs_cache(prepare, portal):
    datasets, settings = prepare(max_files=1)
    weights_path = next(settings.corrections.folder.rglob("puWeights.json.gz"))
    weights_path.write_bytes(b"damaged")
    portal.requested_paths.clear()
    assert prepare(max_files=1) == (datasets, settings)
    assert portal.requested_paths == []
    assert weights_path.read_bytes() == b"weights"


def test_user_corrections_are_not_downloaded(prepare, portal, tmp_path):
    _, settings = prepare(f"corrections.folder={tmp_path}")
    assert settings.corrections.folder == tmp_path
    assert ARCHIVE_PATH not in portal.requested_paths


def test_further_record_is_listed(prepare, portal):
    mock_portal.add_record(portal.responses, 7, {"a.root": b""}, is_indexed=True)
    datasets, _ = prepare("opendata.datasets.mine={record: 7, metadata: {xsec: 2, year: 2016postVFP}}")
    assert (Path(datasets["mine"].files[0].location).name, datasets["mine"].metadata.xsec) == ("a.root", 2)


def test_one_period_needs_its_luminosity(prepare):
    with pytest.raises(UserError, match=r"leaves out SingleMuon_H.*eras.2016postVFP.luminosity"):
        prepare("only_datasets=['*_G', 'TT*']")
    datasets, _ = prepare("only_datasets=['*_G', 'TT*']", "eras.2016postVFP.luminosity=7.653")
    assert "MuonEG_H" not in datasets


@pytest.mark.parametrize(
    ("path", "response", "message"),
    [
        ("/api/records/30530", 404, "30530: HTTP 404"),
        ("/api/records/30530", 503, "try again later"),
        ("/api/records/30530", b"<html>", "is not a record"),
        ("/api/records/30530", b'{"metadata": {"distribution": {"number_files": 70}}}', "0 ROOT files.*have 70"),
        ("/api/records/30530", b'{"metadata": {"files": [{"uri": "/a.root"}]}}', "metadata.files.0.uri"),
        (ARCHIVE_PATH, b"<html>", "size and checksum"),
    ],
)
def test_unusable_answer_is_refused_and_not_cached(prepare, portal, responses, path, response, message):
    portal.responses[path] = response
    with pytest.raises(UserError, match=message):
        prepare()
    portal.responses[path] = responses[path]
    assert len(prepare()[0]) == len(mock_portal.ENTRIES)


def test_files_on_tape_are_refused(prepare, portal):
    mock_portal.add_record(portal.responses, 67801, {"a.root": b""}, is_indexed=True, availability="on demand")
    with pytest.raises(UserError, match=r"'TTTo2L2Nu': 1 of its 1 files are on tape.*/record/67801"):
        prepare()


def test_smearing_formula_equals_published_file(shared_directory, tmp_path):
    (tmp_path / "generated.json.gz").write_bytes(corrections.encode_smearing_file())
    rng = np.random.default_rng(0)
    pt, eta, rho, resolution, factor = rng.uniform([15, -4, 0, 0.05, 0.9], [300, 4, 50, 0.3, 1.4], (500, 5)).T
    generator_pt = np.where(rng.random(500) < 0.5, -1, 0.9 * pt)
    generated, published = (
        correctionlib.CorrectionSet.from_file(str(path))["JERSmear"].evaluate(
            pt, eta, generator_pt, rho, np.arange(500), resolution, factor
        )
        for path in (tmp_path / "generated.json.gz", shared_directory / "public/pog/jer_smear.json.gz")
    )
    assert generated.tolist() == published.tolist()
