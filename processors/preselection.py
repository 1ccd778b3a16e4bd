"""Cuts that need no physics objects: the tt̄ flavour, certified luminosity, triggers and MET filters."""

from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np

from configs import eras
from configs.errors import UserError
from processors import ecal_filter, triggers
from processors.events.objects import EventView
from processors.lumi_mask import CertifiedBlocks
from processors.samples.sample import Sample
from processors.selection import EventSelection
from reco.arrays import Booleans


def list_required_fields(sample: Sample) -> list[str]:
    """Return the fields without which the preselection of `sample` cannot be applied."""
    fields = []
    if sample.streams and not sample.is_mc:
        fields += ["run", "luminosityBlock"]
    if sample.flavour:
        fields.append("genTtbarId")
    return fields


def get_ecal_filter_runs(era: eras.Era, sample: Sample) -> tuple[int, int] | None:
    """Return the runs in which `sample` needs the supplement to `Flag_ecalBadCalibFilter`, or None if it has none."""
    return era.ecal_filter_runs if sample.corrected and era.met_filters and not sample.is_mc else None


def list_optional_fields(era: eras.Era, sample: Sample) -> list[str]:
    """Return the trigger paths and MET filters. They change between runs, so a file may lack some."""
    return [*triggers.list_paths(era, sample.streams), *era.met_filters] if sample.corrected else []


def check_flag_branches(era: eras.Era, sample: Sample, file: str, available: Collection[str]) -> None:
    """Raise UserError if the branches `available` include none of the trigger paths, or none of the MET filters."""
    flags_by_setting = {
        era.streams_key: triggers.list_paths(era, [sample.stream] if sample.stream else sample.streams),
        "met_filters": list(era.met_filters) if sample.corrected else [],
    }
    for setting, names in flags_by_setting.items():
        if names and not any(name in available for name in names):
            raise UserError(
                f"{file} has none of {', '.join(names)}. Check its 'year'; or change eras.{sample.era}.{setting}; or "
                f"remove that requirement: --set eras.{sample.era}.{setting}=null"
            )


def _passes_met_filters(events: EventView, names: Iterable[str], diagnostic_counts: Counter[str]) -> Booleans:
    """Return whether each event passes those of the filters `names` that the file has. Count the others."""
    passes = np.ones(len(events), bool)
    for name in names:
        if events.has_field(name):
            passes &= events.get_scalar(name) != 0
        else:
            diagnostic_counts[f"{name}: absent, taken as passed"] += len(events)
    return passes


def _has_ttbar_flavour(events: EventView, flavour: str) -> Booleans:
    """Return whether each event's additional jets, which the last two digits of `genTtbarId` encode, are `flavour`."""
    category = events.get_scalar("genTtbarId").astype(np.int64) % 100
    return np.select([category > 50, category > 40], ["b", "c"], "light") == flavour


def apply_preselection(
    events: EventView, era: eras.Era, sample: Sample, certified: CertifiedBlocks | None, selection: EventSelection
) -> None:
    """Apply to `selection` the cuts of this module that concern `sample`."""

    def apply_chunk_mask(step: str, mask: Booleans) -> None:
        selection.apply_cut(step, mask[selection.rows])

    if sample.flavour:
        apply_chunk_mask(f"tt + {sample.flavour}", _has_ttbar_flavour(events, sample.flavour))
    if certified is not None:
        apply_chunk_mask(
            "certified", certified.is_certified(events.get_scalar("run"), events.get_scalar("luminosityBlock"))
        )
    if sample.streams:
        decisions = triggers.read_decisions(events, era, sample, selection.diagnostic_counts)
        apply_chunk_mask("trigger", triggers.find_triggered_events(decisions, era, sample))
    if sample.corrected and era.met_filters:
        passes_filters = _passes_met_filters(events, era.met_filters, selection.diagnostic_counts)
        if runs := get_ecal_filter_runs(era, sample):
            passes_filters &= ecal_filter.passes_ecal_filter(events, runs)
        apply_chunk_mask("MET filters", passes_filters)
