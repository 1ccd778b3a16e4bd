"""An era's `selection` changes the defaults of a channel's selection."""

import pickle

import pytest

from configs.errors import UserError
from configs.settings import Settings, load

ERA_DEFAULTS = "eras.example.selection.dilepton={muon: {pt: 15, eta: 2.1}, electron: {gap: null}}"


def test_era_defaults_change_only_their_keys():
    loaded = load(None, [ERA_DEFAULTS])
    selection = loaded.apply_era_defaults("example").dilepton.selection
    assert (selection.muon.pt, selection.muon.eta, selection.electron.gap) == (15, 2.1, None)
    assert selection.jet == Settings().dilepton.selection.jet
    assert loaded.apply_era_defaults("samples") is loaded


@pytest.mark.parametrize("given_pt", [25, 30])
def test_given_key_takes_precedence_even_at_its_default(given_pt):
    loaded = load(None, [f"dilepton.selection.muon.pt={given_pt}", ERA_DEFAULTS])
    muon = pickle.loads(pickle.dumps(loaded)).apply_era_defaults("example").dilepton.selection.muon
    assert (muon.pt, muon.eta) == (given_pt, 2.1)


def test_second_era_is_rejected():
    applied = load(None, [ERA_DEFAULTS]).apply_era_defaults("example")
    assert applied.apply_era_defaults("example") is applied
    with pytest.raises(ValueError, match="defaults of era 'example'"):
        applied.apply_era_defaults("samples")


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("dilepton.muon.ptt=3", r"eras.example.selection.dilepton.*unknown key 'ptt'"),
        ("dilepton.muon.pt=-3", r"eras.example.selection.dilepton.*muon.pt"),
        ("dileptn.muon.pt=3", "did you mean 'dilepton'"),
    ],
)
def test_invalid_default_is_rejected_when_loaded(assignment, message):
    with pytest.raises(UserError, match=message):
        load(None, [f"eras.example.selection.{assignment}"])
