"""Small input files for the tests of the processors."""

from functools import cache

from coffea import processor
from coffea.nanoevents import NanoAODSchema, NanoEventsFactory

from tests import support
from tools import nanoaod

EVENT_COUNT = 400
SIGNAL_NAMES = {"dilepton": "tth_bb", "diphoton": "tth_aa"}


@cache
def read_signal(channel="dilepton"):
    """Return the branches of the first `EVENT_COUNT` events of the channel's example signal. Do not modify them."""
    branches, _ = nanoaod.read_branches([support.EXAMPLE / f"{SIGNAL_NAMES[channel]}.root"])
    return nanoaod.take_events(branches, slice(EVENT_COUNT))


def remove_branches(branches, prefixes):
    return {name: values for name, values in branches.items() if not name.startswith(prefixes)}


def remove_truth(branches):
    return remove_branches(branches, ("gen", "Gen", "LHE"))


def write_rows(path, branches, rows=slice(None)):
    return nanoaod.write_file(path, nanoaod.take_events(branches, rows), {"genEventSumw": 1.0})


def write_dataset_list(directory, files, **metadata):
    return support.write_single_dataset(directory, files, sum_of_weights="events", **metadata)


def get_summary(run, channel, dataset="input"):
    assert run.status == 0, run.stderr
    return run.read_json("summary.json", channel)["datasets"][dataset]


def open_nano_events(path, mode="virtual"):
    return NanoEventsFactory.from_root({str(path): "Events"}, schemaclass=NanoAODSchema, mode=mode).events()


def create_runner():
    return processor.Runner(processor.IterativeExecutor(status=False), schema=NanoAODSchema, metadata_cache={})
