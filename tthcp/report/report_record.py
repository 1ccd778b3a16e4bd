"""The typed record of `report.json`, which holds one channel's part of the page."""

from collections.abc import Mapping
from typing import Any

from pydantic import ConfigDict, Field, model_validator

from stats.diagnostic_records import Diagnostic, convert_notes
from tthcp.storage.json_format import JsonRecord

REPORT_FILE = "report.json"


class _ReportRecord(JsonRecord):
    # A non-finite value must reach `encode_json`, which rejects it. By default pydantic would write null.
    model_config = ConfigDict(ser_json_inf_nan="constants")


class ProcessRecord(_ReportRecord):
    """One process's template in a distribution, rounded to six significant digits."""

    name: str
    terms: tuple[str, ...]
    """The morphing terms. A process that does not depend on the couplings has none, and one row of values."""
    values: list[list[float]]
    """The yields, by term and bin."""
    covariance: list[list[list[float]]]
    """The MC statistical covariance, by term, term and bin."""
    shifts: list[tuple[str, list[list[float]]]]
    """Each nuisance parameter's name, and half the difference of its up and down variations."""


class DistributionRecord(_ReportRecord):
    """The data from which `page.js` draws a distribution at any couplings."""

    edges: list[float]
    processes: list[ProcessRecord]
    """In stacking order."""
    data: list[float | None] | None
    """The observed counts, with None in blinded bins."""
    region: str
    at_any_angle: bool
    """Whether the samples determine the distribution between 0° and 90°."""
    label_url: str = Field(validation_alias="label", serialization_alias="label")
    """The typeset axis label, as a data URL."""


class ChannelReport(_ReportRecord):
    """One channel's part of the page. The first row of each table is its header."""

    luminosity_fb: int | float | None
    """None if no dataset is normalised."""
    cutflow_table: list[list[str]] = Field(validation_alias="cutflow", serialization_alias="cutflow")
    input_table: list[list[str]] = Field(validation_alias="inputs", serialization_alias="inputs")
    network_table: list[list[str]] = Field(validation_alias="networks", serialization_alias="networks")
    correction_table: list[list[str]] = Field(
        default=[], validation_alias="corrections", serialization_alias="corrections"
    )
    notes: list[str]
    diagnostics: tuple[Diagnostic, ...]
    distributions: list[DistributionRecord]
    resolutions: dict[str, float]
    """By observable, the half-width of the symmetric interval that contains 68% of the residuals."""
    plot_names: dict[str, list[str]] = Field(validation_alias="plots", serialization_alias="plots")
    """The names of the files in `plots/`, without their extension, by topic."""
    has_fit: bool
    changed_settings: dict[str, Any] = Field(validation_alias="settings", serialization_alias="settings")
    """The settings that differ from their defaults."""
    versions: dict[str, str]
    fingerprint: str

    @model_validator(mode="before")
    @classmethod
    def _add_missing_diagnostics(cls, document: Any) -> Any:
        """Convert the `notes` of a file of the first release, which has no `diagnostics`."""
        if not isinstance(document, Mapping) or "diagnostics" in document:
            return document
        notes = document.get("notes")
        return {**document, "diagnostics": convert_notes(notes if isinstance(notes, list) else ())}
