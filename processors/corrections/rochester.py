"""The Rochester corrections of the muon momentum in Run 2, from a `RoccoR*.txt` file.

coffea's `rochester_lookup` gives the same values, and takes 100 times as long for the uncertainty's 105 members.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from configs.errors import UserError
from processors.corrections import crystal_ball
from processors.corrections.egamma_energy import draw_per_object
from processors.events.objects import ObjectCollection
from reco.arrays import Floats, Integers

# The index of each kind of sample in the file.
_MC = 0
_DATA = 1
_REFERENCE_PT = 45.0  # in GeV
_RESOLUTION_PARAMETER_COUNT = 6


def _find_bins(edges: Floats, values: Floats) -> Integers:
    """Return each value's bin. The first and the last bin extend to infinity."""
    return np.searchsorted(edges[1:-1], values, side="right")


@dataclass(frozen=True)
class _Tables:
    """The content of a file with M members, of which the first is the nominal one.

    Attributes:
        member_weights: (M,) the weight of each member's squared deviation in the variance.
        scale: (M, kind of sample, 2, η, φ) the relative and the charge-dependent bias of the curvature, in percent.
        energy_loss: (M, kind of sample) the coefficient of 1 / pT in that bias.
        resolution: (M, 6, |η|, tracker layers) the polynomial of the width in pT, then the Crystal Ball's parameters.
        resolution_factors: (M, kind of sample, |η|) the factors on that width.
    """

    eta_edges: Floats
    abs_eta_edges: Floats
    min_layer_count: int
    member_weights: Floats
    scale: Floats
    energy_loss: Floats
    resolution: Floats
    resolution_factors: Floats


def _parse_tables(text: str) -> _Tables:
    """Return the tables of a file. Raise ValueError or LookupError if it is malformed or incomplete."""
    lines = [words for line in text.splitlines() if (words := line.split())]
    header = {words[0]: words[1:] for words in lines if not words[0].isdigit()}
    member_counts = [int(word) for word in header["NMEM"]]
    eta_edges = np.array(header["CETA"][1:], float)
    abs_eta_edges = np.array(header["RETA"][1:], float)
    member_count = sum(member_counts)
    scale = np.full((member_count, 2, 2, len(eta_edges) - 1, int(header["CPHI"][0])), np.nan)
    energy_loss = np.zeros((member_count, 2))
    resolution_shape = (member_count, _RESOLUTION_PARAMETER_COUNT, len(abs_eta_edges) - 1, int(header["RTRK"][0]))
    resolution = np.full(resolution_shape, np.nan)
    resolution_factors = np.full((member_count, 2, len(abs_eta_edges) - 1), np.nan)
    # By a line's tag, its table. The line gives the indices, and then the values along the last axis.
    tables = {"C": scale, "X": energy_loss[..., np.newaxis], "R": resolution, "F": resolution_factors}
    for words in lines:
        if words[0].isdigit() and (table := tables.get(words[2])) is not None:
            member = sum(member_counts[: int(words[0])]) + int(words[1])
            indices = map(int, words[3 : table.ndim + 1])
            table[member, *indices] = np.array(words[table.ndim + 1 :], float).reshape(table.shape[-1])
    if not all(np.isfinite(table).all() for table in tables.values()):
        raise ValueError("some of its tables are missing")
    return _Tables(
        eta_edges=eta_edges,
        abs_eta_edges=abs_eta_edges,
        min_layer_count=int(header["RMIN"][0]),
        member_weights=np.repeat(1.0 / np.array(member_counts), member_counts),
        scale=scale,
        energy_loss=energy_loss,
        resolution=resolution,
        resolution_factors=resolution_factors,
    )


@dataclass(frozen=True)
class RochesterCorrection:
    """Corrects the muon momentum scale in data and in simulation, and the resolution in simulation."""

    tables: _Tables
    is_mc: bool

    @classmethod
    def load(cls, path: Path, *, is_mc: bool) -> RochesterCorrection:
        """Read the file `path`, or raise UserError if it is not in Rochester's format."""
        try:
            return cls(_parse_tables(path.read_text(encoding="ascii")), is_mc)
        except (OSError, ValueError, LookupError) as error:
            raise UserError(f"{path} is not a Rochester correction file ({error!r}). Download it again.") from error

    def _bind_scale(self, muons: ObjectCollection) -> Callable[[int], Floats]:
        """Return a function from a member's index to each muon's scale factor."""
        tables = self.tables
        kind = _MC if self.is_mc else _DATA
        pt = muons["pt"].astype(np.float64)
        signed_pt = pt * muons["charge"]
        phi_bin_count = tables.scale.shape[-1]
        phi_bins = _find_bins(np.linspace(-np.pi, np.pi, phi_bin_count + 1), muons["phi"])
        bins = _find_bins(tables.eta_edges, muons["eta"]) * phi_bin_count + phi_bins

        def compute_scale(member: int) -> Floats:
            relative, by_charge = tables.scale[member, kind] / 100.0
            bias = relative.take(bins) + by_charge.take(bins) * signed_pt + tables.energy_loss[member, kind] / pt
            return 1.0 / (1.0 + bias)

        return compute_scale

    def _bind_resolution(self, muons: ObjectCollection, event_numbers: Floats) -> Callable[[int, Floats], Floats]:
        """Return a function from a member's index and the scaled pT to each muon's resolution factor."""
        tables = self.tables
        bins = _find_bins(tables.abs_eta_edges, np.abs(muons["eta"]))
        generator_pt = muons["genPt"]
        is_unmatched = generator_pt <= 0
        unmatched = muons.filter(is_unmatched)
        unmatched_bins = bins[is_unmatched]
        layers = unmatched["nTrackerLayers"].astype(np.int64) - tables.min_layer_count
        layers = np.clip(layers, 0, tables.resolution.shape[-1] - 1)
        probabilities = draw_per_object(unmatched, event_numbers)

        def compute_resolution(member: int, pt: Floats) -> Floats:
            in_mc, in_data = tables.resolution_factors[member]
            # A matched muon's deviation from its generator curvature is stretched to the resolution in data.
            ratio = generator_pt / pt
            factors = ratio / (1.0 + (ratio - 1.0) * (in_data / in_mc)[bins])
            constant, linear, quadratic, core_width, *shape = tables.resolution[member][:, unmatched_bins, layers]
            offset = pt[is_unmatched] - _REFERENCE_PT
            width = core_width * (constant + linear * offset + quadratic / 100.0 * offset**2)
            excess = np.sqrt(np.maximum(in_data**2 - in_mc**2, 0.0))[unmatched_bins]
            deviation = excess * width * crystal_ball.compute_quantiles(probabilities, *shape)
            factors[is_unmatched] = np.where(deviation > -1.0, 1.0 / (1.0 + deviation), 1.0)
            return factors

        return compute_resolution

    def compute_factors(
        self, muons: ObjectCollection, get_scalar: Callable[[str], Floats], *, with_variations: bool
    ) -> dict[str | None, Floats]:
        """Return the factors on each muon's stored pT.

        Args:
            muons: In simulation, they have the field `genPt`, which is 0 without a generator particle.
            get_scalar: Returns a field of their events.
            with_variations: Whether to compute the shifts of simulation too.

        Returns:
            The nominal factors under None, and `scaleUp` and `scaleDown` for the total uncertainty.
        """
        compute_scale = self._bind_scale(muons)
        if not self.is_mc:
            return {None: compute_scale(0)}
        compute_resolution = self._bind_resolution(muons, get_scalar("event"))

        def compute_member(member: int) -> Floats:
            scale = compute_scale(member)
            return scale * compute_resolution(member, scale * muons["pt"])

        nominal = compute_member(0)
        if not with_variations:
            return {None: nominal}
        variance = np.zeros(len(muons))
        for member, weight in enumerate(self.tables.member_weights[1:], start=1):
            variance += weight * (compute_member(member) - nominal) ** 2
        return {None: nominal, "scaleUp": nominal + np.sqrt(variance), "scaleDown": nominal - np.sqrt(variance)}
