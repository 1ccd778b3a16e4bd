"""Edit the generator records of test events, and process them with matrix-element weights."""

import awkward as ak

from tests import support
from tools import nanoaod

SIGNAL_EVENT_COUNT = 3000


def drop_branches(branches, *prefixes):
    return {name: values for name, values in branches.items() if not name.startswith(prefixes)}


def replace_pdg_id(branches, old_id, new_id, event_mask):
    pdg_ids = branches["GenPart_pdgId"]
    return branches | {"GenPart_pdgId": ak.where((pdg_ids == old_id) & event_mask, new_id, pdg_ids)}


def sum_odd_weights(run):
    assert run.status == 0, run.stderr
    return support.read_table(run.output, "sample")["weight_odd"].sum()


def take_unweighted_signal(branches):
    """Return the first signal events, without their stored reweighting factors."""
    return nanoaod.take_events(drop_branches(branches, "LHE"), slice(SIGNAL_EVENT_COUNT))
