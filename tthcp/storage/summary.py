"""The result of the `process` stage, which `summary.json` stores."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field

from tthcp.storage.json_format import JsonRecord
from tthcp.storage.region_rules import RegionRules


class CutflowStep(JsonRecord):
    """The events that pass one cut and all earlier ones."""

    step: str
    events: int
    weight_sum: float = Field(validation_alias="yield", serialization_alias="yield")
    error: float
    """The MC statistical uncertainty of `weight_sum`."""


class ProcessedFile(JsonRecord):
    """An input file that was read."""

    file: str
    uuid: str
    events: int


class SkippedFile(JsonRecord):
    """An input file that could not be read."""

    file: str
    reason: str


class CorrectionFileRecord(JsonRecord):
    """A correctionlib file that was applied to a dataset."""

    version: str | None
    """The name of its version's directory, or None in a layout without versions."""
    digest: str
    """The first 16 hexadecimal digits of its SHA-256."""
    tags: tuple[str, ...]
    """The names of the corrections that were read from it."""


class DatasetSummary(JsonRecord):
    """The event counts, normalisation and systematic variations of one processed dataset.

    The manual's page on outputs describes each field under its JSON key.
    """

    read: int
    selected: int
    reconstructed: int
    selected_yield: float = Field(validation_alias="yield", serialization_alias="yield")
    process: str
    kind: Literal["signal", "background", "data"]
    normalised: bool
    xsec_pb: float | None
    sum_of_weights: float | None
    cp: dict[str, Any] | None
    terms: tuple[str, ...]
    effective_events: dict[str, float]
    era: str
    luminosity_fb: float
    corrections: tuple[str, ...]
    correction_files: dict[str, CorrectionFileRecord] = Field(default_factory=dict)
    counts: dict[str, int]
    count_totals: dict[str, int] = Field(default_factory=dict)
    weight_variations: tuple[str, ...]
    shifts: tuple[str, ...]
    pdf_set: int | None = None
    """The LHAPDF ID of the PDF members in the tables, which is 0 if it is unknown, or None if they have no members."""
    region_yields: dict[str, float]
    directory: str = Field(validation_alias="folder", serialization_alias="folder")
    cutflow: tuple[CutflowStep, ...]
    files: tuple[ProcessedFile, ...]
    skipped_files: tuple[SkippedFile, ...]
    complete: bool
    notes: tuple[str, ...]

    @property
    def reconstructed_yield(self) -> float:
        """The sum of weights of the signal region's reconstructed events."""
        return self.cutflow[-1].weight_sum


class ChannelSummary(JsonRecord):
    """The summaries of a channel's datasets, by name, and the settings that they were processed with."""

    tthcp: str
    """The version that wrote it."""
    channel: str
    luminosity_fb: float
    datasets: dict[str, DatasetSummary]
    diagnostics: tuple[dict[str, Any], ...] = ()
    settings: dict[str, Any]
    region_rules: RegionRules | None = None
    """How the events are divided when they are read, if there are categories or cuts on networks' outputs."""
    input_settings: dict[str, Any] | None = None
    """What a model's training events are compared with. The first release did not store it."""
    fingerprint: str
    training_fingerprint: str | None = None
    """The cache key of the events and relative weights that networks are trained on."""


def has_interference(datasets: Iterable[DatasetSummary]) -> bool:
    """Return whether every signal has the interference term. Samples at 0° and 90° alone don't give it."""
    return all("int" in dataset.terms for dataset in datasets if dataset.kind == "signal")
