"""Parsing and merging dataset lists."""

import pytest

from configs.errors import UserError
from tests.workflow.inputs.planning import (
    parse_list,
)
from workflow.inputs import datasets


@pytest.mark.parametrize("metadata", [{}, {"process": "tt"}])
def test_variation_is_not_added_to_nominal(tmp_path, metadata):
    document = {
        f"tt__{name}": {"files": [f"{name}.root"], "metadata": metadata | {"variation": name}}
        for name in ("scaleup", "nominal")
    }
    (dataset,) = parse_list(tmp_path, document)
    assert dataset.name == "tt__nominal"
    assert dataset.unused_variations == {"scaleup (dataset 'tt__scaleup')"}


@pytest.mark.parametrize("metadata", [{"xsec": 1e300}, {"sum_of_weights": 1e-300}])
def test_extreme_normalisation_is_refused(tmp_path, metadata):
    with pytest.raises(UserError, match="must be between"):
        parse_list(tmp_path, {"a": {"files": ["a.root"], "metadata": metadata}})


def test_lists_merge_in_order(tmp_path):
    def merge_lists(later):
        earlier = {"files": ["a.root"], "metadata": {"xsec": 1}}
        return datasets.parse_lists([(tmp_path / "1.json", {"a": earlier}), (tmp_path / "2.json", {"a": later})])[0]

    assert merge_lists({"metadata": {"xsec": 2}}).metadata.xsec == 2
    assert [file.location for file in merge_lists(["b.root"]).files] == [
        str(tmp_path / "a.root"),
        str(tmp_path / "b.root"),
    ]
    with pytest.raises(UserError, match=r"different 'xsec' in .*1\.json and in .*2\.json"):
        merge_lists({"files": ["b.root"], "metadata": {"xsec": 2}})


@pytest.mark.slow
def test_settings_complete_yaml_list_with_glob(small_datasets, run_tthcp, tmp_path):
    dataset_list = tmp_path / "list.yaml"
    dataset_list.write_text(
        f"2018:\n  files: {small_datasets.parent}/ttbb*.root\n  metadata: {{isMC: 'True', sum_of_weights: Runs}}\n"
    )
    run_tthcp("process", "--datasets", dataset_list).assert_user_error("xsec")
    summary = run_tthcp("process", "--datasets", dataset_list, "--set", "metadata.2018.xsec=8e-2").datasets["2018"]
    assert summary["read"] == 1200
    assert summary["xsec_pb"] == 0.08
    assert summary["sum_of_weights"] == 101
