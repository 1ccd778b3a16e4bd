"""A model with its data, which is all that a fit needs, and its conversion to and from `model.json`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from reco.arrays import Floats
from stats.diagnostic_records import Diagnostic
from stats.fit_results import ChannelBinning
from stats.model import Model
from stats.templates import Template, concatenate_channels


@dataclass(frozen=True)
class SignHistograms:
    """The events in which a CP-odd observable is negative, 0 and positive.

    Attributes:
        templates: Each process's template, with those three bins.
        counts: The collision data, if there are any that are unblinded.
    """

    templates: Mapping[str, Template]
    counts: Floats | None

    def __add__(self, other: SignHistograms) -> SignHistograms:
        concatenated = concatenate_channels([self.templates, other.templates])
        templates = {process: template.merge_bins(np.arange(6) % 3) for process, template in concatenated.items()}
        counts = None if self.counts is None or other.counts is None else self.counts + other.counts
        return SignHistograms(templates, counts)


@dataclass(frozen=True)
class Measurement:
    """A statistical model with its collision data. `model.json` stores the fields under these names.

    Attributes:
        model: The statistical model.
        luminosity: The integrated luminosity, in fb⁻¹.
        counts: The unblinded collision data, for those channels of the model that have any.
        signal_regions: The channels of the model that are blind by default.
        asymmetries: The inputs of each CP-odd observable's asymmetry.
        binning: The axes and the merged cells of each channel of the model.
        notes: Remarks on the model itself, which every output shows as warnings.
        diagnostics: The diagnostics of the inputs and of the binning.
        energies: The distinct √s of its eras, in TeV. It is empty if that of any era is unknown.
    """

    model: Model
    luminosity: float
    counts: Mapping[str, Floats] = field(default_factory=dict)
    signal_regions: Sequence[str] = ()
    asymmetries: Mapping[str, SignHistograms] = field(default_factory=dict)
    binning: Mapping[str, ChannelBinning] = field(default_factory=dict)
    notes: Sequence[str] = ()
    diagnostics: Sequence[Diagnostic] = ()
    energies: Sequence[float] = ()

    @property
    def data(self) -> Floats:
        """The counts in all bins: the collision data where there are any, and the SM's Asimov data elsewhere."""
        asimov_counts = self.model.compute_total_yields()
        return np.concatenate(
            [self.counts.get(name, asimov_counts[bins]) for name, bins in self.model.channel_slices.items()]
        )

    @property
    def is_observed(self) -> bool:
        """Whether every channel of the model has collision data."""
        return self.counts.keys() == self.model.channel_slices.keys()

    def blind_signal_regions(self) -> Measurement:
        """Return the measurement without the collision data of its signal regions and its asymmetries."""
        return replace(
            self,
            counts={name: counts for name, counts in self.counts.items() if name not in self.signal_regions},
            asymmetries={name: replace(histograms, counts=None) for name, histograms in self.asymmetries.items()},
        )


def collect_energies(energies: Iterable[float | None]) -> list[float]:
    """Return the distinct `energies` in ascending order, or none if any is None, since the list would be incomplete."""
    distinct_energies = set(energies)
    return [] if None in distinct_energies else sorted(filter(None, distinct_energies))


def _encode_value(value: Any) -> Any:
    if isinstance(value, Template | SignHistograms | Model | Diagnostic):
        return {entry.name: _encode_value(getattr(value, entry.name)) for entry in fields(value)}
    if isinstance(value, ChannelBinning):
        return value.to_document()
    if isinstance(value, Mapping):
        return {key: _encode_value(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_encode_value(entry) for entry in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


def encode_measurement(measurement: Measurement) -> dict[str, Any]:
    """Return the content of `model.json` as plain JSON values."""
    return {entry.name: _encode_value(getattr(measurement, entry.name)) for entry in fields(Measurement)}


def _decode_templates(documents: Mapping[str, Any]) -> dict[str, Template]:
    """Return each process's template from its JSON object."""
    return {
        process: Template(
            values=np.array(document["values"]),
            covariance=np.array(document["covariance"]),
            terms=tuple(document["terms"]),
            shifts={nuisance: np.array(shift) for nuisance, shift in document.get("shifts", {}).items()},
        )
        for process, document in documents.items()
    }


def _decode_sign_histograms(document: Mapping[str, Any]) -> SignHistograms:
    counts = None if document["counts"] is None else np.array(document["counts"])
    return SignHistograms(_decode_templates(document["templates"]), counts)


def decode(document: Mapping[str, Any]) -> Measurement:
    """Read a stored measurement.

    Args:
        document: The parsed content of a `model.json`.

    Returns:
        The model with its unblinded data.

    Raises:
        KeyError: A key is missing.
        ValueError: The stored model is inconsistent.
    """
    model_fields = {**document["model"], "templates": _decode_templates(document["model"]["templates"])}
    return Measurement(
        model=Model(**model_fields),
        luminosity=document["luminosity"],
        counts={name: np.array(counts) for name, counts in document["counts"].items()},
        signal_regions=document["signal_regions"],
        asymmetries={name: _decode_sign_histograms(entry) for name, entry in document["asymmetries"].items()},
        binning={name: ChannelBinning.model_validate(entry) for name, entry in document["binning"].items()},
        notes=document["notes"],
        diagnostics=[Diagnostic(**entry) for entry in document.get("diagnostics", ())],
        energies=[float(energy) for energy in document.get("energies", ())],
    )
