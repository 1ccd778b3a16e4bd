"""The index of a correctionlib file, against the standard library's JSON parser."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from configs.errors import UserError
from processors.corrections.file_index import CorrectionIndex

PATH = Path("a.json")
TEXTS = st.text('{}[]"\\:,a|~η', max_size=5)
VALUES = st.recursive(
    TEXTS | st.integers(0, 9), lambda items: st.lists(items, max_size=2) | st.dictionaries(TEXTS, items), max_leaves=5
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    data_by_name=st.dictionaries(TEXTS, VALUES, max_size=4),
    description=VALUES,
    sort_keys=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_corrections_match_whole_document(data_by_name, description, sort_keys, encoding):
    expected = {name: {"name": name, "data": data} for name, data in data_by_name.items()}
    corrections = list(expected.values())
    document = {"description": description, "corrections": corrections[1:], "compound_corrections": corrections[:1]}
    text = json.dumps(document, sort_keys=sort_keys, ensure_ascii=False, indent=1 if sort_keys else None)
    assert dict(CorrectionIndex(text.encode(encoding), PATH)) == expected


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"[]",
        b"{}",
        b"\xff\xd8{",
        b'{"corrections": [1]}',
        b'{"corrections": [{}]}',
        b'{"corrections": [{"name": "a',
    ],
)
def test_invalid_outline_is_refused(content):
    with pytest.raises(UserError, match=r"a\.json is not a correctionlib file"):
        CorrectionIndex(content, PATH)


def test_invalid_correction_is_refused_on_use():
    index = CorrectionIndex(b'{"corrections": [{"name": "a", "data": 1 2}]}', PATH)
    assert "a" in index
    with pytest.raises(UserError, match=r"a\.json is not a correctionlib file"):
        index["a"]
