"""Tests of the generated reference pages."""

import pytest

import tthcp
from tests.support import ROOT
from tools import reference


@pytest.mark.slow
@pytest.mark.parametrize("page_name", reference.PAGE_RENDERERS)
def test_reference_page_is_current(page_name):
    assert (ROOT / "docs" / page_name).read_text() == reference.render_page(page_name), "run python -m tools.reference"


def test_api_page_lists_every_public_name():
    page = (ROOT / "docs/api.md").read_text()
    for name in tthcp.__all__:
        assert f"\n## {name}\n" in page


def test_docstring_sections_become_markdown():
    docstring = """Add two numbers.

Args:
    x: The first, which
        needs two lines: like this.
    y: The second.

Returns:
    The sum: x + y.
"""
    assert reference.render_docstring(docstring) == [
        "Add two numbers.",
        "**Arguments**",
        "- `x`: The first, which needs two lines: like this.\n- `y`: The second.",
        "**Returns**",
        "The sum: x + y.",
    ]
