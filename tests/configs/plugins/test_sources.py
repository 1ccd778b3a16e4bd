import shutil

import pytest

from configs.errors import UserError
from configs.plugins import sources

PLUGIN = """
from pathlib import Path
import helpers
HERE = Path(__file__).parent

def read(era):
    from lib import tables
    return HERE / "flat.json", HERE / "data" / f"sf_{era}.json", HERE / "../common/map.csv", "learner:Linear"
"""
USED_FILES = {
    "own/plugin.py": PLUGIN,
    "own/helpers.py": "import nested",
    "own/nested.py": "",
    "own/learner.py": "",
    "own/lib/__init__.py": "",
    "own/lib/tables.py": "from .constants import Z_MASS",
    "own/lib/constants.py": "",
    "own/flat.json": "1",
    "own/data/sf_2017.json": "2",
    "own/data/sf_2018.json": "3",
    "common/map.csv": "4",
}


@pytest.fixture
def tree(tmp_path):
    for name, content in (USED_FILES | {"own/unused.py": "", "own/data/other.json": ""}).items():
        (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tree" / name).write_text(content)
    return tmp_path / "tree"


def test_source_holds_exactly_the_named_files(tree):
    assert set(sources.read_source(tree / "own/plugin.py").contents) == {tree / name for name in USED_FILES}


@pytest.mark.parametrize("name", USED_FILES)
def test_digest_changes_with_each_file(tree, name):
    before = sources.read_source(tree / "own/plugin.py").digest
    (tree / name).write_text(USED_FILES[name] + "\n")
    assert sources.read_source(tree / "own/plugin.py").digest != before


def test_digest_is_unchanged_by_moving_the_directory(tree, tmp_path):
    copy = shutil.copytree(tree, tmp_path / "copy")
    assert sources.read_source(copy / "own/plugin.py").digest == sources.read_source(tree / "own/plugin.py").digest


def test_files_outside_the_directory_are_hashed_but_not_copied(tree, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tree / "own")
    monkeypatch.chdir(tree / "common")
    path = tmp_path / "outside.py"
    path.write_text(f"import helpers, numpy\nFILES = '{tree}/own/flat.json', 'map.csv'")
    source = sources.read_source(path)
    assert list(source.contents) == [path]
    expected = ("own/helpers.py", "own/nested.py", "own/flat.json", "common/map.csv")
    assert set(source.file_digests) == {path, *(tree / name for name in expected)}


def test_oversized_data_file_is_refused(tree):
    with (tree / "own/flat.json").open("wb") as file:
        file.truncate(sources.MAX_BYTES)
    with pytest.raises(UserError, match=r"flat\.json, its files exceed 64 MB"):
        sources.read_source(tree / "own/plugin.py")
