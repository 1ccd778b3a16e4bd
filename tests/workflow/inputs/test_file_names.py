"""The accepted forms of a file name."""

import pytest

from processors.samples.dataset import InputFile
from tests.workflow.inputs.planning import parse_list
from workflow.inputs import datasets


@pytest.mark.parametrize(
    ("name", "expected_names", "expected_tree"),
    [
        ("a.root:dir/Events", ["a.root"], "dir/Events"),
        ("a.root.1:Events;1", ["a.root.1"], "Events;1"),
        ("12:30 b.root", ["12:30 b.root"], None),
        ("c.root:d.root", ["c.root:d.root"], None),
        ("c.root:d.root:Events", ["c.root:d.root"], "Events"),
        ("file://DIRECTORY/12:30%20b.root:Events", ["12:30 b.root"], "Events"),
        ("file:a.root", ["a.root"], None),
        ("[ab].root:Events", ["a.root", "b.root"], "Events"),
        ("{a,b}.root", ["a.root", "b.root"], None),
        ({"a.root": {"object_path": "T", "steps": [[0, 5]], "num_entries": 5, "uuid": "0"}}, ["a.root"], "T"),
    ],
)
def test_file_name_forms(tmp_path, name, expected_names, expected_tree):
    for existing in ("a.root", "b.root", "a.root.1", "12:30 b.root", "c.root:d.root"):
        (tmp_path / existing).touch()
    name = name.replace("DIRECTORY", str(tmp_path)) if isinstance(name, str) else name
    expected = tuple(InputFile(str(tmp_path / item), expected_tree) for item in expected_names)
    assert parse_list(tmp_path, {"sample": [name]})[0].files == expected


def test_url_with_port_is_split_from_its_tree():
    (file,) = datasets.parse_file_names(["root://localhost:1094//store/a.root:Events"])[0].files
    assert file == InputFile("root://localhost:1094//store/a.root", "Events")
