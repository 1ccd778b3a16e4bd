"""The muon momentum scale and resolution in Run 3, from CMS's `muon_scalesmearing` files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from configs.eras.lookups import LookupSettings
from configs.errors import UserError
from processors.corrections import crystal_ball
from processors.corrections.egamma_energy import draw_per_object
from processors.corrections.lookup import CorrectionFiles, CorrectionTable, normalise_input_name
from processors.events.objects import ObjectCollection
from reco.arrays import Floats

# The muon POG corrects only this range of pT, in GeV, and discards a smearing factor beyond the second range.
_PT_RANGE = (26.0, 200.0)
_SMEARING_RANGE = (0.1, 2.0)
_RANDOM_NUMBERS = "RandomSmearing"
# By correction, its number of numeric inputs and its keys. The format fixes the inputs' order, but not their names.
type _Layout = dict[str, tuple[int, tuple[str, str, str] | None]]
_NOMINAL_KEYS = ("nom", "nom", "nom")
_DATA_LAYOUT: _Layout = {"m_data": (2, _NOMINAL_KEYS), "a_data": (2, _NOMINAL_KEYS)}
_MC_LAYOUT: _Layout = {
    "m_mc": (2, ("nom", "stat", "rho_stat")),
    "a_mc": (2, ("nom", "stat", "stat")),
    "k_mc": (1, ("nom", "stat", "stat")),
    "k_data": (1, _NOMINAL_KEYS),
    "cb_params": (3, None),
    "poly_params": (3, None),
}


def _load_table(files: CorrectionFiles, spec: LookupSettings, input_count: int) -> CorrectionTable:
    correction = files.read_corrections(spec.file)[files.resolve_name(spec.file, spec.name)]
    names = [normalise_input_name(item["name"]) for item in correction.get("inputs", ()) if item["type"] != "string"]
    if len(names) != input_count:
        raise UserError(
            f"correction '{spec.name}' of {files.find_file(spec.file)} has {len(names)} numeric inputs, not "
            f"{input_count}. Use a muon_scalesmearing file, or add muon_momentum to corrections.off."
        )
    return CorrectionTable.load(files, spec, names)


def _keep_in_range(pt: Floats, factors: Floats) -> Floats:
    """Return `factors`, or 1 for a muon whose `pt` is outside the corrected range."""
    return np.where((pt >= _PT_RANGE[0]) & (pt <= _PT_RANGE[1]), factors, 1.0)


def _discard_extreme_factors(factors: Floats) -> Floats:
    return np.where((factors >= _SMEARING_RANGE[0]) & (factors <= _SMEARING_RANGE[1]), factors, 1.0)


@dataclass(frozen=True)
class MuonScaleSmearing:
    """Corrects the muon momentum scale in data and in simulation, and smears simulation to the resolution in data."""

    tables: Mapping[str, CorrectionTable]
    is_mc: bool

    @classmethod
    def load(cls, files: CorrectionFiles, file_name: str, *, is_mc: bool) -> MuonScaleSmearing:
        """Load the tables for simulation or for data, or raise UserError if the file has another format."""
        layout = dict(_MC_LAYOUT if is_mc else _DATA_LAYOUT)
        if is_mc and files.find_name(file_name, _RANDOM_NUMBERS):
            layout[_RANDOM_NUMBERS] = (3, None)
        tables = {
            name: _load_table(files, LookupSettings(file=file_name, name=name, keys=keys), input_count)
            for name, (input_count, keys) in layout.items()
        }
        return cls(tables, is_mc)

    def _bind_table(self, name: str, *inputs: Floats) -> Callable[..., Floats]:
        """Return `CorrectionTable.bind_inputs` of the table `name`, for its numeric `inputs` in order."""
        table = self.tables[name]
        names = [normalise_input_name(input_name) for input_name, input_type in table.inputs if input_type != "string"]
        return table.bind_inputs(dict(zip(names, inputs, strict=True)).__getitem__)

    def _draw_probabilities(self, muons: ObjectCollection, get_scalar: Callable[[str], Floats]) -> Floats:
        """Return each muon's uniform random number: the file's own, if it defines one."""
        if _RANDOM_NUMBERS not in self.tables:
            return draw_per_object(muons, get_scalar("event"))
        seeds = [get_scalar(field)[muons.event_index] for field in ("event", "luminosityBlock")]
        return self._bind_table(_RANDOM_NUMBERS, *seeds, muons["phi"])()

    def _compute_smearing(self, muons: ObjectCollection, pt: Floats, probabilities: Floats) -> Floats:
        """Return the smearing factors of `muons`, whose scaled transverse momenta are `pt`."""
        abs_eta = np.abs(muons["eta"])

        def read_parameters(name: str, count: int) -> list[Floats]:
            inputs = (abs_eta, muons["nTrackerLayers"])
            return [self._bind_table(name, *inputs, np.full(len(muons), index))() for index in range(count)]

        mean, core_width, power, threshold = read_parameters("cb_params", 4)
        constant, linear, quadratic = read_parameters("poly_params", 3)
        pulls = mean + core_width * crystal_ball.compute_quantiles(probabilities, threshold, power)
        width = np.maximum(constant + linear * pt + quadratic * pt**2, 0.0)
        excess_variance = self._bind_table("k_data", abs_eta)() ** 2 - self._bind_table("k_mc", abs_eta)() ** 2
        factors = 1.0 + np.sqrt(np.maximum(excess_variance, 0.0)) * width * pulls
        return _discard_extreme_factors(_keep_in_range(pt, factors))

    def compute_factors(
        self, muons: ObjectCollection, get_scalar: Callable[[str], Floats], *, with_variations: bool
    ) -> dict[str | None, Floats]:
        """Return the factors on each muon's stored pT. `get_scalar` returns a field of their events.

        Returns:
            The nominal factors under None. For simulation `with_variations`, also those of `scaleUp`, `scaleDown`,
            `resolutionUp` and `resolutionDown`.
        """
        suffix = "mc" if self.is_mc else "data"
        pt = muons["pt"].astype(np.float64)
        relative_bias = self._bind_table(f"m_{suffix}", muons["eta"], muons["phi"])
        charge_bias = self._bind_table(f"a_{suffix}", muons["eta"], muons["phi"])
        scale = _keep_in_range(pt, 1.0 / (relative_bias() + charge_bias() * muons["charge"] * pt))
        if not self.is_mc:
            return {None: scale}
        smearing = self._compute_smearing(muons, scale * pt, self._draw_probabilities(muons, get_scalar))
        factors: dict[str | None, Floats] = {None: scale * smearing}
        if not with_variations:
            return factors
        relative_error = relative_bias("stat")
        charge_error = charge_bias("stat") * muons["charge"] * pt * factors[None]
        covariance = relative_bias("rho_stat") * relative_error * charge_error
        scale_error = np.sqrt(np.maximum(relative_error**2 + charge_error**2 + 2.0 * covariance, 0.0))
        width_factor = self._bind_table("k_mc", np.abs(muons["eta"]))
        width_error = np.where(width_factor() > 0, width_factor("stat") / width_factor(), 0.0)
        for direction, sign in (("Up", 1.0), ("Down", -1.0)):
            varied_smearing = smearing + sign * width_error * (smearing - 1.0)
            factors[f"scale{direction}"] = factors[None] * (1.0 + sign * scale_error)
            factors[f"resolution{direction}"] = scale * _discard_extreme_factors(varied_smearing)
        return factors
