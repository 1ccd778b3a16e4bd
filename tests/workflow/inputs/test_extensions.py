"""Extensions of a sample that a list gives as separate datasets."""

import pytest

from configs.errors import UserError
from tests.workflow.inputs.planning import RUNS_METADATA, parse_list, plan_list
from workflow.inputs import datasets

NAME = "/TTbb_13TeV/Summer20UL18NanoAODv9-106X_v16-v1/NANOAODSIM"
EXTENSION = "/TTbb_13TeV/Summer20UL18NanoAODv9-106X_v16_ext1-v2/NANOAODSIM"
EXTENSION_URL = "root://host.invalid//store/mc/Summer20UL18NanoAODv9/TTbb_13TeV/NANOAODSIM/106X_v16_ext1-v2/1/b.root"


def build_entry(file, **metadata):
    return {"files": [file], "metadata": RUNS_METADATA | metadata}


def test_extension_shares_the_sum_of_weights(write_file, tmp_path):
    document = {
        "ttbb_ext1": {"files": [write_file("b.root", genEventSumw=[6.0])]},
        "ttbb": build_entry(write_file("a.root", genEventSumw=[2.0])),
    }
    (plan,) = plan_list(tmp_path, document)
    assert plan.dataset.name == "ttbb"
    assert plan.entry_count == 20
    assert plan.metadata["sum_of_weights"] == 8
    assert plan.metadata["xsec"] == RUNS_METADATA["xsec"]
    assert any("includes ttbb_ext1" in note for note in plan.notes)


@pytest.mark.parametrize(
    "second_entry",
    [build_entry(EXTENSION), build_entry(EXTENSION_URL), build_entry("skim.root", das_names=str([EXTENSION]))],
)
def test_extension_is_recognised_by_its_das_name(tmp_path, second_entry):
    (dataset,) = parse_list(tmp_path, {"first": build_entry(NAME), "second": second_entry})
    assert dataset.extensions == ("second",)
    assert len(dataset.files) == 2


def test_numeric_sums_of_the_parts_are_added(tmp_path):
    parts = {"tt_2018": 2.0, "tt_ext1_2018": 3.0, "tt_ext2_2018": 4.0}
    document = {name: build_entry(f"{name}.root", sum_of_weights=total) for name, total in parts.items()}
    (dataset,) = parse_list(tmp_path, document)
    assert dataset.metadata.sum_of_weights == 9


@pytest.mark.parametrize(
    "document",
    [
        {"a": build_entry(NAME, process="one"), "b": build_entry(EXTENSION, process="two")},
        {"a": build_entry(NAME), "b": build_entry(EXTENSION.replace("UL18", "UL17"))},
        {"a": build_entry(EXTENSION_URL), "b": build_entry(EXTENSION_URL.replace("b.root", "c.root"))},
        {"tt": build_entry("a.root", year=2017), "tt_ext1": build_entry("b.root", year=2018)},
        {"tt": build_entry("a.root"), "tt_extra": build_entry("b.root")},
        {"run": build_entry("a.root", isMC=False), "run_ext": build_entry("b.root", isMC=False)},
    ],
)
def test_other_datasets_stay_separate(tmp_path, document):
    assert [dataset.name for dataset in parse_list(tmp_path, document)] == list(document)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({}, {"xsec": 0.081}, "differ in 'xsec'"),
        ({}, {"sum_of_weights": 3.0}, "not a distinct number"),
        ({"sum_of_weights": 3.0}, {"sum_of_weights": 3.0}, "not a distinct number"),
    ],
)
def test_conflicting_metadata_is_refused(tmp_path, first, second, message):
    with pytest.raises(UserError, match=f"'tt' and 'tt_ext1'.*{message}"):
        parse_list(tmp_path, {"tt": build_entry("a.root", **first), "tt_ext1": build_entry("b.root", **second)})


def test_datasets_are_selected_by_pattern(tmp_path):
    dataset_list = parse_list(tmp_path, {name: build_entry("a.root") for name in ("tt_2017", "tt_2018", "ttH_2018")})
    assert [dataset.name for dataset in datasets.select_datasets(dataset_list, ["*_2018"])] == ["tt_2018", "ttH_2018"]
    with pytest.raises(UserError, match="no dataset matches 'tt_2016'"):
        datasets.select_datasets(dataset_list, ["tt_2016"])
