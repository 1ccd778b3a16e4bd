"""Tests of the sanitising of dataset and process names."""

from hypothesis import given
from hypothesis import strategies as st

from configs import names


@given(st.text())
def test_identifier_is_valid_for_any_name(name):
    assert names.to_identifier(name).isidentifier()
    assert names.to_identifier(name).isascii()


@given(st.text())
def test_directory_name_is_valid_for_any_name(name):
    assert "/" not in names.to_directory_name(name)
    assert not names.to_directory_name(name).startswith(".")


@given(st.text(), st.text())
def test_directory_names_stay_distinct(first, second):
    assert (names.to_directory_name(first) == names.to_directory_name(second)) == (first == second)
