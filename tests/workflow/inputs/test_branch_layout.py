"""Branch layouts that are parsed from a tree's record, against uproot's own deserialisation."""

import random

import awkward as ak
import numpy as np
import pytest
import uproot

from workflow.inputs import branch_layout, lazy_tree


def assert_layouts_match(path, tree_name, max_branches=None):
    """Compare the branches of a tree, and return the names of those that were parsed."""
    with uproot.open(path) as file:
        tree = lazy_tree.read_tree(file.key(tree_name))
        names = lazy_tree.list_branch_names(tree)
        names = random.Random(0).sample(names, min(max_branches or len(names), len(names)))
        layouts = {name: layout for name in names if (layout := tree.branches.parse_layout(name))}
        for name, layout in layouts.items():
            assert layout == branch_layout.describe_layout(tree[name])
    return set(layouts)


def test_every_plain_type_is_parsed_and_no_other(tmp_path):
    dtypes = ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64")
    plain = {dtype: np.ones(3, dtype) for dtype in dtypes}
    plain |= {f"list_{dtype}": ak.unflatten(np.ones(3, dtype), [2, 0, 1]) for dtype in dtypes}
    others = {"fixed": np.ones((3, 2)), "fixed_one": np.ones((3, 1)), "text": ak.Array(["a", "b", "c"])}
    with uproot.recreate(tmp_path / "file.root") as file:
        tree = file.mktree("Events", plain | others)
        for _ in range(12):
            tree.extend(plain | others)
    assert assert_layouts_match(tmp_path / "file.root", "Events") == {*plain, *(f"nlist_{dtype}" for dtype in dtypes)}


@pytest.mark.parametrize("name", ["ttH_M125_2017", "nano_dy", "nano_tt_v15", "nanoAOD_2015_CMS_Open_Data_ttbar"])
def test_real_nanoaod_is_parsed(shared_directory, name):
    assert len(assert_layouts_match(shared_directory / f"public/nanoaod/{name}.root", "Events", 150)) == 150
