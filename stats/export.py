"""Convert a model to the form that other fitters need: non-negative templates with one factor each, and safe names."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from configs.names import to_identifier
from reco.arrays import Floats
from reco.theory import couplings
from stats.diagnostic_records import Diagnostic, Severity
from stats.model import Model
from stats.signal_bases import BasisTemplate, SignalFactor, build_basis, iter_minimal_basis
from stats.templates import Template

_MIN_VARIED_FRACTION = 1e-6  # of the nominal yield, since Combine refuses an empty variation
# Raising a negative bin is a warning if it moves the bin by this fraction of its Poisson uncertainty.
_MIN_WARNING_PULL = 0.05
_DATACARD_KEYWORDS = {
    "imax",
    "jmax",
    "kmax",
    "shapes",
    "bin",
    "observation",
    "Observation",
    "process",
    "rate",
    "nuisance",
}
_PREDEFINED_PARAMETERS = {"r", "MH", "kappa", "alpha"}  # by Combine, or by the datacard


@dataclass(frozen=True)
class ExportedShape:
    """One exported template: a column of a datacard, or a sample of a workspace.

    Attributes:
        name: Its exported name.
        process: The model's process that it belongs to.
        factor: Its normalisation factor. A background has none.
        values: Its yields.
        variances: Their MC statistical variances.
        variations: Its yields at ±1 standard deviation, with shape (2, bin), by the model's nuisance parameter.
    """

    name: str
    process: str
    factor: SignalFactor | None
    values: Floats
    variances: Floats
    variations: dict[str, Floats]

    def select_bins(self, bins: slice) -> ExportedShape:
        """Return the template in `bins`, without the variations that leave those unchanged."""
        values = self.values[bins]
        variations = {name: pair[:, bins] for name, pair in self.variations.items() if (pair[:, bins] != values).any()}
        return replace(self, values=values, variances=self.variances[bins], variations=variations)


@dataclass(frozen=True)
class ExportedChannel:
    """A channel's name and bins within the model, and its non-empty templates, signals first."""

    name: str
    bins: slice
    shapes: list[ExportedShape]


@dataclass(frozen=True)
class ExportedModel:
    """A model in the form of the exports.

    Attributes:
        model: The model that the templates describe. It differs from the original only as `diagnostics` say.
        channels: The channels, by exported name.
        nuisances: The exported name of each of the model's nuisance parameters.
        diagnostics: The negative bins that were raised to 0.
    """

    model: Model
    channels: dict[str, ExportedChannel]
    nuisances: dict[str, str]
    diagnostics: list[Diagnostic]

    @property
    def factors(self) -> list[SignalFactor]:
        """The distinct factors of the signal templates."""
        shapes = (shape for channel in self.channels.values() for shape in channel.shapes)
        return list(dict.fromkeys(shape.factor for shape in shapes if shape.factor))


def factors(kappa: float, alpha: float, model: Model | None = None) -> dict[str, float]:
    """Compute the values of the pyhf workspace's signal factors at a coupling.

    Args:
        kappa: The modulus of the top-Higgs coupling.
        alpha: The CP phase, in degrees.
        model: The exported model. It is needed if it has tH, or the phase in the decays.

    Returns:
        The values by parameter name. Without `model`, the names are `mu_0`, `mu_90` and `mu_45`.
    """
    if model is None:
        return dict(
            zip(
                ("mu_0", "mu_90", "mu_45"), couplings.compute_positive_basis_factors(kappa, alpha).tolist(), strict=True
            )
        )
    basis = (entry for process in model.signals for entry in iter_minimal_basis(model, process))
    return {entry.factor.name: entry.factor.compute_value(kappa, alpha) for entry in basis if entry.factor}


def _assign_safe_names(
    names: Iterable[str], used_names: set[str], list_derived_names: Callable[[str, str], set[str]]
) -> dict[str, str]:
    """Return a valid identifier for each of `names`, and add the names derived from it to `used_names`.

    `list_derived_names(name, safe_name)` returns all exported names that `safe_name` implies. None may be in use.
    """
    safe_names = {}
    for name in names:
        safe_name = to_identifier(name)
        while list_derived_names(name, safe_name) & used_names:
            safe_name += "_"
        safe_names[name] = safe_name
        used_names |= list_derived_names(name, safe_name)
    return safe_names


def _diagnose_negative_bins(description: str, values: Floats, total_yields: Floats) -> list[Diagnostic]:
    """Return a diagnostic if `values` has negative entries. Its severity depends on each bin's total yield."""
    deficits = np.where(values < -1e-12 * np.abs(values).max(), -values, 0.0)
    if not deficits.any():
        return []
    severity: Severity = "warning" if (deficits > _MIN_WARNING_PULL * np.sqrt(total_yields)).any() else "note"
    size = float(deficits.max())
    message = (
        f"{description} is negative in bins {np.flatnonzero(deficits).tolist()}; "
        f"the datacard and workspace raise it to 0, by at most {size:.2g} events"
    )
    return [Diagnostic("negative_template", severity, message, size=size)]


def _build_shape(
    model: Model, process: str, name: str, basis_template: BasisTemplate, total_yields: Floats
) -> tuple[ExportedShape, list[Diagnostic]]:
    """Return one template over all bins with its negative bins raised, and the diagnostics of those."""
    template = model.templates[process]
    values = basis_template.row_coefficients @ template.values
    clipped_values = np.maximum(values, 0.0)
    shifts = {nuisance: basis_template.row_coefficients @ shift for nuisance, shift in template.shifts.items()}
    diagnostics = _diagnose_negative_bins(name, values, total_yields)
    if shifts:
        # Only the deficit that a variation adds to the nominal template's is reported.
        lowest_values = clipped_values + np.min(list(shifts.values()), axis=(0, 1))
        diagnostics += _diagnose_negative_bins(f"a varied template of {name}", lowest_values, total_yields)
    variations = {
        nuisance: np.maximum(values + shift, _MIN_VARIED_FRACTION * clipped_values)
        for nuisance, shift in shifts.items()
    }
    # A template is left out of a channel in which it is empty, and so are its variations.
    for bins in model.channel_slices.values():
        if not clipped_values[bins].any():
            for pair in variations.values():
                pair[:, bins] = 0.0
    shape = ExportedShape(
        name=name,
        process=process,
        factor=basis_template.factor,
        values=clipped_values,
        variances=basis_template.variances,
        variations=variations,
    )
    return shape, diagnostics


def _reconstruct_template(original: Template, shapes: Sequence[ExportedShape]) -> Template:
    """Return the template that a process's exported `shapes` describe. It may have more terms than `original`."""
    weights = np.array([shape.factor.weights if shape.factor else (1.0,) for shape in shapes]).T
    term_weights = weights[weights.any(axis=1)]
    terms = couplings.TERMS[: len(term_weights)] if original.terms else ()
    embedding = np.array([[float(term == source) for source in original.terms] for term in terms] or [[1.0]])
    values = term_weights @ [shape.values for shape in shapes]
    return Template(
        values=values,
        covariance=np.einsum("ik,jl,klb->ijb", embedding, embedding, original.covariance),
        terms=terms,
        shifts={
            nuisance: term_weights @ np.stack([shape.variations[nuisance] for shape in shapes], axis=1) - values
            for nuisance in original.shifts
        },
    )


@dataclass(frozen=True)
class _ExportedNames:
    """The exported name of each channel, nuisance parameter and process (signals first), and each process's basis."""

    channels: dict[str, str]
    nuisances: dict[str, str]
    processes: dict[str, str]
    bases: dict[str, list[BasisTemplate]]


def _assign_names(model: Model, *, independent_errors: bool) -> _ExportedNames:
    bases = {process: build_basis(model, process, independent_errors=independent_errors) for process in model.templates}
    used_names = _DATACARD_KEYWORDS | _PREDEFINED_PARAMETERS
    used_names |= {entry.factor.name for basis in bases.values() for entry in basis if entry.factor}
    channel_names = _assign_safe_names(model.channel_slices, used_names, lambda _, name: {name, f"staterror_{name}"})
    nuisance_names = _assign_safe_names(model.nuisances, used_names, lambda _, name: {name})
    variation_suffixes = [f"_{nuisance_names[name]}{side}" for name in model.shape_nuisances for side in ("Up", "Down")]

    def list_histogram_names(process: str, name: str) -> set[str]:
        return {name + entry.suffix + suffix for entry in bases[process] for suffix in ("", *variation_suffixes)}

    signals_first = sorted(model.templates, key=lambda process: process not in model.signals)
    process_names = _assign_safe_names(signals_first, {"data_obs"}, list_histogram_names)
    return _ExportedNames(channel_names, nuisance_names, process_names, bases)


def _iter_shapes(model: Model, names: _ExportedNames) -> Iterator[tuple[ExportedShape, list[Diagnostic]]]:
    total_yields = model.compute_total_yields()
    for process, name in names.processes.items():
        for entry in names.bases[process]:
            yield _build_shape(model, process, name + entry.suffix, entry, total_yields)


def diagnose_templates(model: Model, *, independent_errors: bool = False) -> list[Diagnostic]:
    """Return the diagnostics of `prepare`, with only one exported template in memory at a time."""
    names = _assign_names(model, independent_errors=independent_errors)
    return [diagnostic for _, diagnostics in _iter_shapes(model, names) for diagnostic in diagnostics]


def prepare(model: Model, *, independent_errors: bool = False) -> ExportedModel:
    """Convert a model for `stats.workspace.workspace`.

    Negative bins are raised to 0, with a diagnostic. A template is left out of a channel in which it is empty.

    Args:
        model: The statistical model.
        independent_errors: Whether the fitter adds the templates' MC statistical uncertainties in quadrature, as
            Combine does. tt̄H that is reweighted from one sample then gets four templates instead of three.

    Returns:
        The non-negative templates, under names that are valid and distinct in every format.
    """
    names = _assign_names(model, independent_errors=independent_errors)
    shapes: list[ExportedShape] = []
    diagnostics: list[Diagnostic] = []
    for shape, shape_diagnostics in _iter_shapes(model, names):
        shapes.append(shape)
        diagnostics += shape_diagnostics
    templates = {
        process: _reconstruct_template(template, [shape for shape in shapes if shape.process == process])
        for process, template in model.templates.items()
    }
    channels = {
        names.channels[name]: ExportedChannel(
            name, bins, [shape.select_bins(bins) for shape in shapes if shape.values[bins].any()]
        )
        for name, bins in model.channel_slices.items()
    }
    return ExportedModel(replace(model, templates=templates), channels, names.nuisances, diagnostics)
