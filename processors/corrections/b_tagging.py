"""b-tag scale factors, by shape or by working point. Neither method changes the yield before the b-jet cut.

Both need a measurement on the sample itself: `compute_sums` sums over some of its events, and `compute_measurement`
turns those sums into the input of `compute_nominal` and `compute_variations`. A jet outside the tables in η or in
score gets the factor 1.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from configs import eras
from configs.errors import UserError
from processors.corrections.counts import OUT_OF_RANGE, record_count
from processors.corrections.factors import multiply_per_event
from processors.corrections.lookup import (
    OBJECT_INPUTS,
    CorrectionFiles,
    CorrectionTable,
    InputGetter,
    build_object_inputs,
)
from processors.events.objects import ObjectCollection
from processors.samples.sample import BTagMeasurement
from reco.arrays import Floats, Integers, compute_offsets

# The factor 1 is correct for jets outside the tracker's acceptance.
UNTAGGABLE = f"b_tagging: {OUT_OF_RANGE} in η or score, factor 1"

# The shape correction is normalised in bins of jet multiplicity. The first and last include the overflow.
_MIN_JET_COUNT = 3
_MAX_JET_COUNT = 6
# Efficiencies are measured in bins of hadron flavour and pT.
_HADRON_FLAVOURS = (0, 4, 5)
_FLAVOUR_GROUPS = ("heavy", "light")
_PT_EDGES = (50.0, 80.0, 150.0)
_DIRECTIONS = ("up", "down")
# The parts of a working point's uncertainty that are, and are not, correlated between eras.
_UNCERTAINTY_PARTS = ("correlated", "uncorrelated")
_INPUTS = (*OBJECT_INPUTS, "flavor", "discriminant")


class EventKeys(NamedTuple):
    """A variation key for each event, which is `keys[indices[event]]`. None stands for the central value."""

    keys: Sequence[str | None]
    indices: Integers


def _build_inputs(jets: ObjectCollection) -> InputGetter:
    return build_object_inputs(jets, flavor=lambda: jets["hadronFlavour"], discriminant=lambda: jets["btag"])


def _select_taggable(
    table: CorrectionTable, jets: ObjectCollection, diagnostic_counts: Counter[str]
) -> ObjectCollection:
    """Return the jets that `table` covers in η and score, and count the others."""
    inputs = _build_inputs(jets)
    is_untaggable = table.find_out_of_range(inputs, len(jets), only=("abseta", "eta", "discriminant")) | (
        jets["btag"] < 0
    )
    record_count(diagnostic_counts, UNTAGGABLE, is_untaggable)
    record_count(
        diagnostic_counts, f"b_tagging: {OUT_OF_RANGE} in pT", table.find_out_of_range(inputs, len(jets), only=("pt",))
    )
    return jets.filter(~is_untaggable)


class _ShapeFactors:
    """The shape scale factors of one set of jets. The central values are evaluated once, for all variations."""

    def __init__(self, table: CorrectionTable, jets: ObjectCollection, diagnostic_counts: Counter[str]) -> None:
        self._jets = _select_taggable(table, jets, diagnostic_counts)
        self._evaluate = table.bind_inputs(_build_inputs(self._jets))
        self._is_charm = self._jets["hadronFlavour"] == 4
        self._charm_rows = np.flatnonzero(self._is_charm)
        self._other_rows = np.flatnonzero(~self._is_charm)
        self.multiplicity_bins = np.clip(jets.count_per_event(), _MIN_JET_COUNT, _MAX_JET_COUNT) - _MIN_JET_COUNT

    @cached_property
    def _central(self) -> Floats:
        return self._evaluate()

    def compute_unnormalised(self, key: str) -> Floats:
        """Return the product (N,) of each event's jet factors for the variation `key`."""
        jet_factors = self._central.copy()
        if key != "central":
            # A source applies either to charm jets or to the others. The remaining jets keep their central factor.
            rows = self._charm_rows if "cferr" in key else self._other_rows
            jet_factors[rows] = self._evaluate(key, rows)
        return multiply_per_event(self._jets, jet_factors)

    def compute_normalised(self, key: str, measurement: BTagMeasurement) -> Floats:
        """Return the event factors (N,) that preserve the yield at each jet multiplicity."""
        return self.compute_unnormalised(key) * np.array(measurement[key])[self.multiplicity_bins]

    def compute_shifted(self, jes_keys: EventKeys, measurement: BTagMeasurement) -> Floats:
        """Return the normalised event factors (N,), each for its own JES variation if `measurement` has that."""
        used_keys = [key if key and key in measurement else "central" for key in jes_keys.keys]
        keys = list(dict.fromkeys(["central", *used_keys]))
        event_key_index = np.array([keys.index(key) for key in used_keys], np.int16)[jes_keys.indices]
        # The JES variations don't apply to charm jets.
        jet_key_index = np.where(self._is_charm, np.int16(0), event_key_index[self._jets.event_index])
        offsets = compute_offsets(np.bincount(jet_key_index, minlength=len(keys)))
        rows_by_key = np.split(np.argsort(jet_key_index, kind="stable"), offsets[1:-1])
        jet_factors = np.empty(len(self._jets))
        for key, rows in zip(keys, rows_by_key, strict=True):
            jet_factors[rows] = self._evaluate(key, rows)
        normalisations = np.array([measurement[key] for key in keys])
        return multiply_per_event(self._jets, jet_factors) * normalisations[event_key_index, self.multiplicity_bins]


@dataclass(frozen=True)
class ShapeCorrection:
    """Each jet's factor depends on its score. A normalisation then restores the yield at each jet multiplicity.

    Attributes:
        sources: The sources of the weight variations.
        jes_keys: The variation keys that accompany the JES shifts, such as `up_jes`.
    """

    table: CorrectionTable
    sources: tuple[str, ...]
    jes_keys: tuple[str, ...]

    def compute_sums(self, jets: ObjectCollection, weights: Floats) -> dict[str, Floats]:
        """Return the sums of `weights` by jet multiplicity: uncorrected under "before", and for each variation key."""
        variation_keys = [f"{direction}_{source}" for source in self.sources for direction in _DIRECTIONS]
        shape_factors = _ShapeFactors(self.table, jets, Counter())
        weights_by_key = {"before": weights}
        for key in ("central", *variation_keys, *self.jes_keys):
            if key in self.table.keys:
                weights_by_key[key] = weights * shape_factors.compute_unnormalised(key)
        bin_count = _MAX_JET_COUNT - _MIN_JET_COUNT + 1
        return {
            key: np.bincount(shape_factors.multiplicity_bins, key_weights, bin_count).astype(float)
            for key, key_weights in weights_by_key.items()
        }

    def compute_measurement(self, sums: Mapping[str, Floats]) -> BTagMeasurement:
        """Return the normalisation factors by jet multiplicity, for each variation key."""
        uncorrected = sums["before"]
        measurement = {}
        for key, corrected in sums.items():
            if key != "before":
                ratio = np.divide(uncorrected, corrected, out=np.ones_like(uncorrected), where=corrected != 0)
                # Negative weights can make the ratio of a few events negative.
                measurement[key] = np.where(ratio > 0, ratio, 1.0).tolist()
        return measurement

    def compute_nominal(
        self,
        jets: ObjectCollection,
        measurement: BTagMeasurement,
        diagnostic_counts: Counter[str],
        *,
        jes_keys: EventKeys | None = None,
    ) -> Floats:
        """Return the event factors (N,). Under a JES shift, an event takes its variation from `jes_keys`."""
        shape_factors = _ShapeFactors(self.table, jets, diagnostic_counts)
        if jes_keys is None:
            return shape_factors.compute_normalised("central", measurement)
        return shape_factors.compute_shifted(jes_keys, measurement)

    def compute_variations(self, jets: ObjectCollection, measurement: BTagMeasurement) -> dict[str, Floats]:
        """Return the nominal, up and down event factors (3, N) of each source."""
        shape_factors = _ShapeFactors(self.table, jets, Counter())
        central = shape_factors.compute_normalised("central", measurement)
        variations = {}
        for source in self.sources:
            up = shape_factors.compute_normalised(f"up_{source}", measurement)
            down = shape_factors.compute_normalised(f"down_{source}", measurement)
            variations[f"btag_{source}"] = np.array([central, up, down])
        return variations


def _find_efficiency_bins(jets: ObjectCollection) -> Integers:
    """Return each jet's flat index into the efficiency map, which is binned in hadron flavour and pT."""
    flavour_bins = np.searchsorted(_HADRON_FLAVOURS, jets["hadronFlavour"].astype(np.int64))
    pt_bins = np.searchsorted(_PT_EDGES, jets["pt"], side="right")
    return flavour_bins * (len(_PT_EDGES) + 1) + pt_bins


@dataclass(frozen=True)
class WorkingPointCorrection:
    """Tagged jets get the factor SF, and untagged jets (1 − SF·ε)/(1 − ε), where ε is the sample's efficiency."""

    heavy_table: CorrectionTable
    light_table: CorrectionTable
    threshold: float

    def _get_table(self, flavour: str) -> CorrectionTable:
        return self.heavy_table if flavour == "heavy" else self.light_table

    def _list_key_suffixes(self, flavour: str) -> list[str]:
        """Return the suffixes of the variation keys of both parts, or the empty one if the table has only a total."""
        suffixes = [f"_{part}" for part in _UNCERTAINTY_PARTS]
        keys = {direction + suffix for direction in _DIRECTIONS for suffix in suffixes}
        return suffixes if keys <= self._get_table(flavour).keys else [""]

    @property
    def sources(self) -> tuple[str, ...]:
        """The sources of the weight variations, such as `heavy_correlated`, or `light` for a total."""
        return tuple(flavour + suffix for flavour in _FLAVOUR_GROUPS for suffix in self._list_key_suffixes(flavour))

    def compute_sums(self, jets: ObjectCollection, _weights: Floats) -> dict[str, Floats]:
        """Return the unweighted numbers of taggable jets and of tagged jets in each efficiency bin."""
        jets = _select_taggable(self.heavy_table, jets, Counter())
        bins = _find_efficiency_bins(jets)
        bin_count = len(_HADRON_FLAVOURS) * (len(_PT_EDGES) + 1)
        return {
            "all": np.bincount(bins, minlength=bin_count),
            "tagged": np.bincount(bins[jets["btag"] > self.threshold], minlength=bin_count),
        }

    def compute_measurement(self, sums: Mapping[str, Floats]) -> BTagMeasurement:
        """Return the efficiency map. The prior of half a jet keeps each efficiency strictly between 0 and 1."""
        return {"efficiency": ((sums["tagged"] + 0.5) / (sums["all"] + 1.0)).tolist()}

    def _compute_factors(
        self,
        jets: ObjectCollection,
        measurement: BTagMeasurement,
        diagnostic_counts: Counter[str],
        *,
        flavour: str,
        key: str,
    ) -> Floats:
        """Return the product (N,) over each event's jets of `flavour`, for the variation `key`."""
        is_heavy = flavour == "heavy"
        table = self._get_table(flavour)
        jets = _select_taggable(table, jets.filter((jets["hadronFlavour"] > 0) == is_heavy), diagnostic_counts)
        tagged_factors = table(_build_inputs(jets), key)
        efficiencies = np.array(measurement["efficiency"])[_find_efficiency_bins(jets)]
        untagged_factors = np.maximum(1.0 - tagged_factors * efficiencies, 0.0) / (1.0 - efficiencies)
        return multiply_per_event(jets, np.where(jets["btag"] > self.threshold, tagged_factors, untagged_factors))

    def compute_nominal(
        self,
        jets: ObjectCollection,
        measurement: BTagMeasurement,
        diagnostic_counts: Counter[str],
        *,
        jes_keys: EventKeys | None = None,
    ) -> Floats:
        """Return the event factors (N,). The tables have no JES variation, so `jes_keys` is unused."""
        heavy = self._compute_factors(jets, measurement, diagnostic_counts, flavour="heavy", key="central")
        light = self._compute_factors(jets, measurement, diagnostic_counts, flavour="light", key="central")
        return heavy * light

    def compute_variations(self, jets: ObjectCollection, measurement: BTagMeasurement) -> dict[str, Floats]:
        """Return the nominal, up and down factors (3, N) of each source, for the jets of its flavour."""
        variations = {}
        for flavour in _FLAVOUR_GROUPS:
            compute_factors = partial(self._compute_factors, jets, measurement, Counter(), flavour=flavour)
            central = compute_factors(key="central")
            for suffix in self._list_key_suffixes(flavour):
                varied = [compute_factors(key=direction + suffix) for direction in _DIRECTIONS]
                variations[f"btag_{flavour}{suffix}"] = np.array([central, *varied])
        return variations


def _load_shape_correction(
    files: CorrectionFiles, spec: eras.BTagSettings, prefix: str, jes_keys: tuple[str, ...]
) -> ShapeCorrection:
    table_spec = eras.LookupSettings(file=spec.file, name=f"{prefix}_shape", keys=("central", "central", "central"))
    table = CorrectionTable.load(files, table_spec, _INPUTS)
    for source in spec.shape_sources:
        if not {f"up_{source}", f"down_{source}"} <= table.keys:
            raise UserError(
                f"{prefix}_shape has no source '{source}' (keys up_{source} and down_{source}). "
                "Change the era's b_tagging.shape_sources."
            )
    return ShapeCorrection(table, spec.shape_sources, jes_keys)


def _load_working_point_correction(
    files: CorrectionFiles, spec: eras.BTagSettings, prefix: str, threshold: float
) -> WorkingPointCorrection:
    def load_table(suffix: str, working_point: str) -> CorrectionTable:
        table_spec = eras.LookupSettings(
            file=spec.file,
            name=f"{prefix}_{suffix}",
            fixed={"working_point": working_point},
            keys=("central", *_DIRECTIONS),
        )
        return CorrectionTable.load(files, table_spec, _INPUTS)

    definition = files.read_corrections(spec.file).get(f"{prefix}_wp_values", {"data": {"content": []}})
    thresholds = {item["key"]: item["value"] for item in definition["data"]["content"]}
    for working_point, value in thresholds.items():
        if abs(value - threshold) < 1e-6:
            return WorkingPointCorrection(
                heavy_table=load_table(spec.heavy, working_point),
                light_table=load_table(spec.light, working_point),
                threshold=value,
            )
    raise UserError(
        f"the b-tag threshold {threshold} is not a working point of {prefix} in {spec.file} ({thresholds}). "
        f"Use one of them, or {'set corrections.b_tagging=shape' if spec.has_shape else 'turn b_tagging off'}."
    )


def load_correction(
    files: CorrectionFiles,
    spec: eras.BTagSettings,
    *,
    prefix: str,
    method: str,
    threshold: float,
    jes_keys: tuple[str, ...],
) -> ShapeCorrection | WorkingPointCorrection:
    """Load the b-tag correction.

    Args:
        files: The era's correctionlib files.
        spec: The era's b-tag settings.
        prefix: The tagger's prefix in the names of the tables, such as `deepJet`.
        method: "shape" or "working_point". An era without a shape correction always uses the latter.
        threshold: The selection's cut on the score, which selects the working point.
        jes_keys: The shape correction's variation keys that accompany the JES shifts.

    Raises:
        UserError: If the file lacks a source of `spec`, or `threshold` is not a working point.
    """
    if method == "shape" and spec.has_shape:
        return _load_shape_correction(files, spec, prefix, jes_keys)
    return _load_working_point_correction(files, spec, prefix, threshold)
