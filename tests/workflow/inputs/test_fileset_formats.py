"""Dataset lists that other frameworks wrote."""

import pytest

from configs.errors import UserError
from workflow.inputs import datasets


@pytest.mark.parametrize(
    ("name", "dataset_count", "file_count", "first_metadata"),
    [
        ("pocketcoffea_datasets_cern", 6, None, {"process": "TTTo2L2Nu", "isMC": True, "xsec": 88.29, "year": "2018"}),
        ("btv_plain_list", 4, None, {"xsec": None}),
        ("agc_nanoaod_inputs", 5, None, {"xsec": None}),
        ("topeft_UL18_ttHnobb_NDSkim", 1, 11, {"isMC": True, "xsec": 0.2151, "sum_of_weights": 9281203.6664613}),
        ("coffea_dataset_tools", 8, 14, {"process": "DYJets", "year": "UL2018", "sum_of_weights": 17004433.0}),
    ],
)
def test_other_framework_list_is_converted(shared_directory, name, dataset_count, file_count, first_metadata):
    dataset_list = datasets.read_list(shared_directory / f"public/filesets/{name}.json")
    files = [file for dataset in dataset_list for file in dataset.files]
    assert len(dataset_list) == dataset_count
    assert file_count in (None, len(files))
    assert all(file.location.endswith(".root") for file in files)
    assert dataset_list[0].metadata.model_dump(include=set(first_metadata)) == first_metadata
    assert all(dataset.metadata.isMC is False for dataset in dataset_list if dataset.name.startswith("DATA"))


def test_pocketcoffea_definitions_get_the_names_of_its_built_datasets(shared_directory):
    definitions = datasets.read_list(shared_directory / "public/filesets/pocketcoffea_definitions.json")
    by_name = {dataset.name: dataset for dataset in definitions}
    built = datasets.read_list(shared_directory / "public/filesets/pocketcoffea_datasets_cern.json")
    for name in ("TTTo2L2Nu_2018", "TTToSemiLeptonic_2016_PostVFP", "DATA_SingleMuon_2018_EraA"):
        expected = next(dataset for dataset in built if dataset.name == name)
        keys = {"process", "year", "isMC", "era", "primaryDataset"}
        assert by_name[name].metadata.model_dump(include=keys) == expected.metadata.model_dump(include=keys)
    assert tuple(file.location for file in by_name["TTTo2L2Nu_2018"].files) == built[0].das_names
    assert by_name["WJetsToLNu_HT-70To100_70To100_2018"].process == "WJetsToLNu_HT"
    assert len(by_name["DATA_SingleMuon_2016_PreVFP_EraB"].files) == 2


def test_definitions_that_give_one_name_twice_are_refused(tmp_path):
    item = {"das_names": ["/TT/Summer-v1/NANOAODSIM"], "metadata": {"year": "2018", "isMC": True}}
    with pytest.raises(UserError, match="second dataset 'TT_2018'"):
        datasets.parse_lists([(tmp_path / "list.json", {"TT": {"sample": "TT", "files": [item, item]}})])
