"""DAS names, through the real Rucio client and coffea, against a mock server."""

import json
import shutil
import sys

import pytest
from rucio.common import config as rucio_config

from configs.errors import UserError
from configs.settings import Settings, read_layers, resolve_layers
from tests import support
from tests.workflow.inputs import mock_grid
from tests.workflow.inputs.planning import parse_list
from workflow.inputs.coffea_fileset import fileset
from workflow.inputs.das_files import DasResolver

NAME = "/TTbb_TuneCP5_13TeV-powheg-pythia8/RunIISummer20UL18NanoAODv9-106X_v16-v1/NANOAODSIM"
EXTENSION = NAME.replace("-v1/", "_ext1-v2/")


@pytest.fixture
def grid(tmp_path, monkeypatch):
    """The mock grid, with the client's configuration, its token and coffea's site map in `tmp_path`."""
    server = mock_grid.start_server()
    url = server.grid.url
    (tmp_path / "proxy").write_text("not a certificate")
    (tmp_path / "rucio.cfg").write_text(
        f"[client]\nrucio_host = {url}\nauth_host = {url}\nauth_type = x509_proxy\naccount = user\n"
        f"auth_token_file_path = {tmp_path}/rucio/token\n"
    )
    (tmp_path / ".sites_map.json").write_text(json.dumps(server.grid.build_site_map()))
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RUCIO_AUTH_TYPE", raising=False)
    monkeypatch.delenv("RUCIO_CLIENT_PROXY", raising=False)
    monkeypatch.setenv("RUCIO_HOME", str(tmp_path))
    monkeypatch.setenv("RUCIO_CONFIG", str(tmp_path / "rucio.cfg"))
    monkeypatch.setenv("X509_USER_PROXY", str(tmp_path / "proxy"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(sys, "argv", list(sys.argv))  # The client edits it.
    rucio_config.clean_cached_config()
    yield server.grid
    server.shutdown()
    server.server_close()


@pytest.fixture
def write_sample(write_file):
    """Return a function that writes files of 40 events, one for each Runs sum of weights."""

    def write_files(*weight_sums):
        return [
            write_file(f"{total}.root", 40, genEventSumw=[float(total)], genEventCount=[40]) for total in weight_sums
        ]

    return write_files


def resolve_files(directory, files, *assignments):
    dataset_list = parse_list(directory, {"sample": {"files": files}})
    return DasResolver().resolve_datasets(dataset_list, resolve_layers(read_layers([], assignments)))[0].files


def list_sites(file):
    return [url.split("/")[4] for url in file.replicas]


@pytest.mark.slow
def test_das_names_give_the_result_of_their_files(grid, write_sample, run_tthcp, tmp_path):
    paths = write_sample(3, 5, 8)
    grid.add_dataset(NAME, paths[:2], failing_sites=("T2_CH_CERN",))
    grid.add_dataset(EXTENSION, paths[2:])
    item = {"das_names": [NAME, EXTENSION], "metadata": {"year": "samples", "isMC": True, "xsec": 0.08}}
    definitions = support.write_dataset_list(
        tmp_path, {"TTbb": {"sample": "ttbb", "files": [item]}}, "definitions.json"
    )
    result = run_tthcp("process", "--datasets", definitions, "--set", "das.allow_sites=[T2_CH_CERN, T2_*]")
    actual = result.datasets["TTbb_samples"]
    expected = run_tthcp("process", "--datasets", support.write_single_dataset(tmp_path, paths), output="local")
    assert actual["sum_of_weights"] == 16
    assert actual["cutflow"] == expected.datasets["sample"]["cutflow"]
    assert set(grid.read_sites) == {"T2_CH_CERN", "T2_DE_DESY"}


@pytest.mark.slow
def test_stored_list_is_used_until_it_is_resolved_again(grid, write_sample, run_tthcp, tmp_path):
    paths = write_sample(3, 5)
    grid.add_dataset(NAME, paths[:1])
    arguments = ("process", "--datasets", support.write_single_dataset(tmp_path, [NAME]))
    assert run_tthcp(*arguments, "--dry-run").status == 0
    assert not (tmp_path / "output").exists()
    assert run_tthcp(*arguments).datasets["sample"]["sum_of_weights"] == 3
    first_list = shutil.copy(tmp_path / "output/das_files.json", tmp_path / "first.json")

    grid.add_dataset(NAME, paths)
    grid.rucio_requests.clear()
    assert "process: up to date" in run_tthcp(*arguments, "--set", "das.block_sites=[T1_*]").stdout
    copy = run_tthcp(*arguments, "--set", f"das.file_list={first_list}", output="copy")
    assert copy.datasets["sample"]["sum_of_weights"] == 3
    assert (copy.output / "das_files.json").read_bytes() == first_list.read_bytes()
    assert grid.rucio_requests == []

    result = run_tthcp("process", "--resolve")
    assert "1 added, 0 removed" in result.stdout
    assert result.datasets["sample"]["sum_of_weights"] == 8
    assert [path.read_bytes() for path in result.output.glob("previous/*/das_files.json")] == [first_list.read_bytes()]

    earlier_files = support.read_visible_files(result.output)
    (lost_name,) = grid.add_dataset(NAME, paths[:1], sites=())
    run_tthcp("process", "--resolve").assert_user_error("dataset 'sample'", NAME, lost_name, "no replica")
    assert support.read_visible_files(result.output) == earlier_files


@pytest.mark.slow
def test_remote_file_is_verified_by_process_only(grid, write_sample, run_tthcp, tmp_path):
    paths = write_sample(3, 5)
    (name,) = grid.add_dataset(NAME, paths[:1])
    signal = {"files": [support.EXAMPLE / "tth_bb.root"], "metadata": support.SIGNAL}
    dataset_list = support.write_dataset_list(
        tmp_path, {"tth": signal, "sample": {"files": [NAME], "metadata": support.BACKGROUND}}
    )
    assignments = ("--set", "dilepton.models=[]", "statistics.luminosities=[]")
    assert run_tthcp("process", "--datasets", dataset_list, *assignments).datasets["sample"]["sum_of_weights"] == 3
    shutil.copy(paths[1], grid.datasets[NAME][name].path)
    grid.read_sites.clear()
    assert run_tthcp("fit").datasets["sample"]["sum_of_weights"] == 3
    assert grid.read_sites == []
    assert run_tthcp("process").datasets["sample"]["sum_of_weights"] == 5


@pytest.mark.slow
def test_file_without_replica_can_be_skipped(grid, write_sample, run_tthcp, tmp_path):
    _, lost_name = grid.add_dataset(NAME, write_sample(3, 5))
    grid.datasets[NAME][lost_name].sites = ()
    dataset_list = support.write_single_dataset(tmp_path, [NAME])
    result = run_tthcp("process", "--datasets", dataset_list, "--set", "skip_bad_files=true")
    summary = result.read_json("summary.json")["datasets"]["sample"]
    assert result.status == 3
    assert summary["sum_of_weights"] == 3
    assert [file["file"] for file in summary["skipped_files"]] == [lost_name]


@pytest.mark.slow
def test_coffea_fileset_has_urls(grid, write_sample, tmp_path):
    (name,) = grid.add_dataset(NAME, write_sample(3), sites=("T2_CH_CERN",))
    entry = fileset(support.write_single_dataset(tmp_path, [NAME]), Settings())["sample"]
    assert entry["files"] == {f"{grid.url}/sites/T2_CH_CERN{name}": "Events"}


@pytest.mark.parametrize(
    ("assignments", "expected_sites"),
    [
        (["das.allow_sites=[T2_DE_DESY, T1_US_FNAL]"], ["T2_DE_DESY", "T1_US_FNAL_Disk"]),
        (["das.allow_sites=[T2_CH_CERN, '*']", "das.block_sites=[t1_*]"], ["T2_CH_CERN", "T2_DE_DESY"]),
        (["das.block_sites=[T2_*]"], ["T1_US_FNAL_Disk"]),
    ],
)
def test_site_lists_select_and_order_replicas(grid, write_sample, tmp_path, assignments, expected_sites):
    (name,) = grid.add_dataset(NAME, write_sample(1), sites=(*mock_grid.SITES, mock_grid.TAPE_SITE))
    (file,) = resolve_files(tmp_path, [f"dataset={NAME}"], *assignments)
    assert file.location == name
    assert list_sites(file) == expected_sites


def test_sites_share_the_first_reads(grid, write_sample, tmp_path):
    (path,) = write_sample(1)
    grid.add_dataset(NAME, [shutil.copy(path, tmp_path / f"copy{index}.root") for index in range(30)])
    assert {list_sites(file)[0] for file in resolve_files(tmp_path, NAME)} == set(mock_grid.SITES)


@pytest.mark.parametrize(
    ("sites", "assignments", "message"),
    [
        ((), [], "no replica on disk"),
        ((mock_grid.TAPE_SITE,), [], "no replica on disk"),
        (("T2_CH_CERN",), ["das.block_sites=[T2_CH_CERN]"], "no replica at a permitted site.*permit T2_CH_CERN"),
    ],
)
def test_file_without_replica_is_refused(grid, write_sample, tmp_path, sites, assignments, message):
    _, lost_name = grid.add_dataset(NAME, write_sample(1, 2))
    grid.datasets[NAME][lost_name].sites = sites
    with pytest.raises(UserError, match=f"1 of the 2 files of {NAME} have {message}") as error:
        resolve_files(tmp_path, [NAME], *assignments)
    assert lost_name in str(error.value)


def test_name_without_files_is_refused(grid, tmp_path):
    with pytest.raises(UserError, match=f"Rucio has no dataset {NAME}"):
        resolve_files(tmp_path, [NAME])
    grid.add_dataset(NAME, [])
    with pytest.raises(UserError, match=f"{NAME} has no files"):
        resolve_files(tmp_path, [NAME])
    with pytest.raises(UserError, match="data tier MINIAODSIM"):
        resolve_files(tmp_path, [NAME.replace("NANOAODSIM", "MINIAODSIM")])


def test_pattern_may_match_only_extensions_of_one_sample(grid, write_sample, tmp_path):
    paths = write_sample(1, 2, 3)
    expected_names = grid.add_dataset(NAME, paths[:1]) + grid.add_dataset(EXTENSION, paths[1:2])
    pattern = "/TTbb_*/RunIISummer20UL18*/NANOAODSIM"
    assert [file.location for file in resolve_files(tmp_path, [pattern])] == expected_names
    grid.add_dataset(NAME.replace("-v1/", "-v2/"), paths[2:])
    with pytest.raises(UserError, match="matches 3 datasets that are not extensions of one sample"):
        resolve_files(tmp_path, [pattern])
    with pytest.raises(UserError, match="no dataset in Rucio matches"):
        resolve_files(tmp_path, [pattern.replace("TTbb", "ttH")])


def test_different_samples_in_one_dataset_get_a_warning(grid, write_sample, tmp_path, caplog):
    names = [NAME, EXTENSION, NAME.replace("TTbb", "TTjj")]
    for name, path in zip(names, write_sample(1, 2, 3), strict=True):
        grid.add_dataset(name, [path])
    resolve_files(tmp_path, names[:2])
    assert "normalised as one sample" not in caplog.text
    resolve_files(tmp_path, names)
    assert "normalised as one sample" in caplog.text


def test_missing_prerequisite_is_named_with_its_remedy(grid, tmp_path, monkeypatch):
    grid.accepts_proxy = False
    with pytest.raises(UserError, match=r"can't log in to Rucio.*voms-proxy-init"):
        resolve_files(tmp_path, [NAME])
    (tmp_path / "proxy").unlink()
    with pytest.raises(UserError, match=r"there is no grid proxy.*voms-proxy-init"):
        resolve_files(tmp_path, [NAME])
    (tmp_path / "rucio.cfg").unlink()
    rucio_config.clean_cached_config()
    with pytest.raises(UserError, match=r"no Rucio configuration.*RUCIO_CONFIG"):
        resolve_files(tmp_path, [NAME])
    (tmp_path / ".sites_map.json").write_text("{}")
    with pytest.raises(UserError, match=r"need the site map.*lxplus"):
        resolve_files(tmp_path, [NAME])
    monkeypatch.setitem(sys.modules, "coffea.dataset_tools", None)
    with pytest.raises(UserError, match="'rucio' extra"):
        resolve_files(tmp_path, [NAME])


@pytest.mark.parametrize(
    "files", [{}, {"/etc/hosts": {}}, {"/store/a.root": {"T2_CH_CERN": "simplecache::/data/a.root"}}, None]
)
def test_invalid_file_list_is_refused(tmp_path, files):
    path = tmp_path / "das_files.json"
    path.write_text(json.dumps({"format_version": 1, "datasets": {NAME: {"resolved": "", "files": files}}}))
    with pytest.raises(UserError, match=f"{path} is damaged"):
        resolve_files(tmp_path, [NAME], f"das.file_list={path}")
