"""The result of the measurement on a simulated dataset's first events, before any selection."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GeneratorMeasurement:
    """What the theory corrections need to know about a whole dataset. A skim stores that of its input.

    Attributes:
        pdf_direction: The unit vector in the space of PDF members along which the cross section rises most, or None if
            it was not measured.
        top_pt_formula: The era's `top_pt`, or None if it was not measured.
        top_pt_mean: The mean weight from that formula, or None if the dataset is not tt̄.
    """

    pdf_direction: tuple[float, ...] | None = None
    top_pt_formula: str | None = None
    top_pt_mean: float | None = None
