"""The distribution of an observable, as a function of the couplings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from reco.arrays import Floats
from stats.templates import Template
from tthcp.report.report_record import DistributionRecord, ProcessRecord


def _round_to_six_digits(values: Floats) -> Any:
    return np.vectorize(lambda value: float(f"{value:.6g}"), otypes=[float])(values).tolist()


@dataclass(frozen=True, kw_only=True)
class Distribution:
    """The predicted and the observed histogram of one observable in one region.

    Attributes:
        label: The axis label, in mathtext.
        edges: The bin edges.
        templates: By process. Their shifts include the rate uncertainties.
        data: The observed counts, with NaN in blinded bins, or None if there are none to show.
        region: The region's name, which is empty for the main region.
        at_any_angle: False if the distribution depends on the interference term, and the signal samples lack it.
    """

    label: str
    edges: Floats
    templates: Mapping[str, Template]
    data: Floats | None
    region: str
    at_any_angle: bool

    def compute_total(self) -> tuple[Floats, Floats]:
        """Return the Standard Model yield of all processes in each bin, and its uncertainty."""
        yields = np.zeros(len(self.edges) - 1)
        variances = np.zeros(len(self.edges) - 1)
        shifts: dict[str, Any] = {}
        for template in self.templates.values():
            process_yields, process_variances = template.compute_yields_and_variances(1.0, 0.0)
            yields = yields + process_yields
            variances = variances + process_variances
            for nuisance, (up, down) in template.shifts.items():
                shifts[nuisance] = shifts.get(nuisance, 0) + template.compute_coefficients(1.0, 0.0) @ (up - down) / 2
        return yields, np.sqrt(np.maximum(variances, 0) + sum(shift**2 for shift in shifts.values()))

    def sort_processes(self) -> list[str]:
        """Return the processes in stacking order: backgrounds and then signals, each by ascending yield."""
        templates = self.templates
        return sorted(
            templates,
            key=lambda name: (bool(templates[name].terms), templates[name].compute_yields_and_variances()[0].sum()),
        )

    def to_record(self, label_url: str) -> DistributionRecord:
        """Return the data from which the page draws this distribution."""
        processes = []
        for name in self.sort_processes():
            template = self.templates[name]
            shifts = [(key, _round_to_six_digits((up - down) / 2)) for key, (up, down) in template.shifts.items()]
            processes.append(
                ProcessRecord(
                    name=name,
                    terms=template.terms,
                    values=_round_to_six_digits(template.values),
                    covariance=_round_to_six_digits(template.covariance),
                    shifts=shifts,
                )
            )
        data = None if self.data is None else [None if np.isnan(count) else count for count in self.data.tolist()]
        return DistributionRecord(
            edges=_round_to_six_digits(self.edges),
            processes=processes,
            data=data,
            region=self.region,
            at_any_angle=self.at_any_angle,
            label_url=label_url,
        )
