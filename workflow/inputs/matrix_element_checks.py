"""Validate a dataset's matrix-element weights: on its first events before processing, and on the result after it."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields

import numpy as np

from configs.errors import UserError
from configs.metadata import MatrixElementOptions
from configs.transfers import TransferSettings
from processors.events.objects import EventView
from processors.generator import hard_process
from processors.samples.file_metadata import FileMetadata
from reco import kinematics
from reco.arrays import Floats
from reco.theory import reweighting
from workflow.inputs.first_events import iter_first_events

MAX_CHECKED_EVENTS = 2000
_MAX_CHECKED_FILES = 20
_GENERATOR_FIELD_PREFIXES = ("GenPart_", "LHEPart_", "Generator_", "genWeight")
_MAX_DEFECTIVE_FRACTIONS = {hard_process.INCOMPLETE: 0.01, hard_process.UNDECAYED: 0.05}
_MAX_STANDARD_ERRORS = 3
# A top mass that is wrong by 1 GeV changes the rate at 90° by 1%.
_TOP_MASS_TOLERANCE = 1.0
# The median of n top masses has a standard error of about this many GeV over √n.
_TOP_MASS_SPREAD = 1.5
# A Standard Model sample keeps about a fifth of its effective events at 90°.
_MIN_EFFECTIVE_FRACTION = 0.02
_ALTERNATIVES = "a reweighting branch, or samples at several angles"


def _detect_zero_as_gluon(batches: Sequence[EventView]) -> bool:
    """Return whether Generator_id1 and Generator_id2 store a gluon as 0, as some generators do.

    A file that doesn't fill these branches holds zeros too, but it has no quark IDs either.
    """
    pdg_ids = {0}
    for events in batches:
        if events.has_field("Generator_id1"):
            pdg_ids.update(events.get_scalar("Generator_id1").tolist(), events.get_scalar("Generator_id2").tolist())
    return len(pdg_ids) > 1 and reweighting.GLUON_PDG_ID not in pdg_ids


def _check_records(dataset_name: str, diagnostic_counts: Mapping[str, int], options: MatrixElementOptions) -> None:
    """Raise UserError if too many generator records are incomplete, or lack the partons that they imply."""
    event_count = diagnostic_counts.get(hard_process.WEIGHTED, 0)
    unresolved_count = diagnostic_counts.get(hard_process.UNRESOLVED, 0)
    if unresolved_count > max(options.unresolved * event_count, 1):
        raise UserError(
            f"dataset '{dataset_name}' is of a higher order, since {unresolved_count:,} of {event_count:,} events have "
            "neither a gg nor a qq̄ initial state, but its record lacks the radiated partons. Its rate at 90° could be "
            "20% too high. Keep the hard process in the record, or accept that with cp.matrix_element.unresolved set "
            "to 1 in its metadata."
        )
    for key, max_fraction in _MAX_DEFECTIVE_FRACTIONS.items():
        count = diagnostic_counts.get(key, 0)
        if count > max(max_fraction * event_count, 1) or 0 < count == event_count:
            raise UserError(
                f"dataset '{dataset_name}' can't be weighted by the matrix element: the generator's record of "
                f"{count:,} of {event_count:,} events is {key.removeprefix('of those, ')}. "
                f"Use ttH with its whole record, {_ALTERNATIVES}."
            )


def _check_top_mass(dataset_name: str, masses: Floats, declared_mass: float) -> None:
    """Raise UserError if the median of the top `masses` is incompatible with `declared_mass`."""
    median_mass = float(np.median(masses))
    tolerance = _TOP_MASS_TOLERANCE + _MAX_STANDARD_ERRORS * _TOP_MASS_SPREAD / math.sqrt(len(masses))
    if abs(median_mass - declared_mass) > tolerance:
        raise UserError(
            f"dataset '{dataset_name}' has tops of about {median_mass:.1f} GeV, and its weights would be computed for "
            f"{declared_mass:g} GeV. Set cp.matrix_element.m_top in its metadata to the generator's value."
        )


def _check_spin_correlations(dataset_name: str, weighted_evidence: Floats, *, is_declared: bool) -> None:
    """Raise UserError if the events contradict the declaration. Positive evidence favours spin correlations."""
    agreement = weighted_evidence.sum() if is_declared else -weighted_evidence.sum()
    if agreement < -_MAX_STANDARD_ERRORS * math.sqrt(weighted_evidence @ weighted_evidence):
        raise UserError(
            f"the tops of dataset '{dataset_name}' decay {'without' if is_declared else 'with'} the spin correlations "
            "of its cp.angle, so its weights would be wrong. Check that angle, or set "
            f"cp.matrix_element.spin_correlations to {str(not is_declared).lower()} in its metadata."
        )


def _concatenate_processes(processes: Sequence[reweighting.HardProcess]) -> reweighting.HardProcess:
    columns = {
        field.name: np.concatenate([getattr(process, field.name) for process in processes], axis=-1)
        for field in fields(reweighting.HardProcess)
    }
    return reweighting.HardProcess(**columns)


def check_first_events(
    dataset_name: str,
    files: Sequence[FileMetadata],
    *,
    angle: float,
    options: MatrixElementOptions,
    transfers: TransferSettings,
) -> tuple[bool, bool]:
    """Check a dataset's first events against its metadata.

    Args:
        dataset_name: The name for error messages.
        files: The dataset's readable files.
        angle: The angle α at which the sample was generated, in degrees.
        options: The declared top mass and spin correlations.
        transfers: The settings for remote reads.

    Returns:
        Whether the files store an incoming gluon as 0, and whether every file that the check needs was readable.

    Raises:
        UserError: If the records are incomplete, or contradict `options`.
    """
    read_results = list(
        iter_first_events(
            files,
            _GENERATOR_FIELD_PREFIXES,
            transfers,
            event_count=MAX_CHECKED_EVENTS,
            max_file_count=_MAX_CHECKED_FILES,
        )
    )
    batches = [events for events in read_results if events is not None]
    zero_is_gluon = _detect_zero_as_gluon(batches)
    diagnostic_counts = Counter[str]()
    processes = [
        hard_process.read_hard_process(events, np.arange(len(events)), zero_is_gluon, diagnostic_counts)
        for events in batches
    ]
    _check_records(dataset_name, diagnostic_counts, options)
    if processes:
        process = _concatenate_processes(processes)
        tops = np.concatenate([process.top[:, process.is_complete], process.antitop[:, process.is_complete]], axis=1)
        _check_top_mass(dataset_name, kinematics.get_mass(tops), options.m_top)
        weights = np.concatenate([events.get_scalar("genWeight") for events in batches]).astype(np.float64)
        evidence = weights * reweighting.compute_spin_asymmetry(process, options.m_top, angle)
        _check_spin_correlations(dataset_name, evidence[np.isfinite(evidence)], is_declared=options.spin_correlations)
    return zero_is_gluon, len(batches) == len(read_results)


def check_processed_dataset(
    dataset_name: str,
    options: MatrixElementOptions,
    diagnostic_counts: Mapping[str, int],
    effective_events: Mapping[str, float],
) -> str:
    """Check the weights of a whole processed dataset, and return a note for the user.

    Raises:
        UserError: If the records are incomplete, or a few events dominate the sum of weights at 0° or 90°.
    """
    _check_records(dataset_name, diagnostic_counts, options)
    for term, angle in (("even", 0), ("odd", 90)):
        if effective_events[term] < _MIN_EFFECTIVE_FRACTION * effective_events["generated"]:
            raise UserError(
                f"a few events dominate dataset '{dataset_name}' at {angle}°: its {effective_events['generated']:,.0f} "
                f"effective events count as {effective_events[term]:,.1f} there. "
                f"Check that it is ttH at its cp.angle, or use {_ALTERNATIVES}."
            )
    return (
        f"weighted by the leading-order matrix element; {effective_events['even']:,.0f} effective events at 0°, "
        f"and {effective_events['odd']:,.0f} at 90°"
    )
