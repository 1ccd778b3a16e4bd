"""A TTree whose branches are deserialised on first use."""

import pytest
import uproot

from tests.workflow.inputs.root_files import assert_arrays_equal, draw_columns, to_branches, write_columns
from workflow.inputs import lazy_tree


def test_only_used_branch_is_deserialised(tmp_path, monkeypatch):
    columns = draw_columns()
    names = []
    postprocess = uproot.behaviors.TBranch.TBranch.postprocess

    def record_name(branch, *arguments):
        names.append(branch.name)
        return postprocess(branch, *arguments)

    monkeypatch.setattr(uproot.behaviors.TBranch.TBranch, "postprocess", record_name)
    with uproot.open(write_columns(tmp_path / "a.root", columns, uproot.ZSTD(1))) as file:
        tree = lazy_tree.read_tree(file.key("Events"))
        assert set(lazy_tree.list_branch_names(tree)) == {*to_branches(columns), "nJet", "nMuon"}
        assert names == []
        assert tree["Muon_tight"].count_branch.name == "nMuon"
        assert names == ["nMuon", "Muon_tight"]
        assert_arrays_equal(tree["Muon_tight"].array(), columns["Muon"].tight)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "name"), [("nanoaod/nano_genmodel.root", "Events"), ("delphes/delphes_ttH.root", "Delphes")]
)
def test_tree_written_by_root_matches_uproot(shared_directory, path, name):
    with uproot.open(shared_directory / "public" / path) as file:
        tree = lazy_tree.read_tree(file.key(name))
        # The last branch refers to classes and to a counter that earlier branches define.
        assert tree.branches[-1].typename == file[name].branches[-1].typename
        assert lazy_tree.list_branch_names(tree) == file[name].keys(full_paths=False)
        assert tree.typenames() == file[name].typenames()
