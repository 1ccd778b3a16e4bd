"""Decide which corrections a sample gets, and which fields and files they need, without loading any of them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from configs import eras
from configs.errors import UserError
from configs.object_cuts import MuonQualityCuts
from configs.settings import Settings
from configs.working_points import DEFAULT_ID
from processors.corrections import theory, top_pt
from processors.corrections.jes_sources import list_jes_sources
from processors.events.format_sources import OPTIONAL_RAW_MET_FIELDS, RAW_MET_FIELDS
from processors.samples.sample import Sample

LEPTON_FACTORS = ("electron_reco", "electron_id", "muon_reco", "muon_id", "muon_iso")
LEPTON_ENERGIES = ("electron_energy", "muon_momentum")
PHOTON_FACTORS = ("photon_id", "photon_electron_veto")
# These factors are evaluated on the selected objects, so they change under a shift.
SELECTED_OBJECT_FACTORS = (*PHOTON_FACTORS, "pileup_jet_id")
_LOOSE_ISOLATION = "_loose_iso"
# The lookups that depend on an object's ID, by their key in an era: the object, and the name in `corrections.off`.
_ID_LOOKUPS = {
    "electron_id": ("electron", "electron_id"),
    "electron_trigger": ("electron", "trigger"),
    "muon_id": ("muon", "muon_id"),
    "muon_iso": ("muon", "muon_iso"),
    "muon_trigger": ("muon", "trigger"),
    "photon_id": ("photon", "photon_id"),
    "photon_electron_veto": ("photon", "photon_electron_veto"),
}


def _select_isolation_point(settings: Settings, era_name: str, id_point: str) -> str:
    """Return the key in `by_id` of the muon isolation factor. Raise UserError if none is for the selection's cut."""
    muon_cuts = getattr(settings.analysis.selection, "muon", None)
    keys = {key for spec in settings.eras[era_name].muon_iso for key in spec.by_id}
    # Lookups that don't distinguish isolation working points apply to any cut.
    if not isinstance(muon_cuts, MuonQualityCuts) or not any(key.endswith(_LOOSE_ISOLATION) for key in keys):
        return id_point
    points = {"loose": id_point + _LOOSE_ISOLATION, "tight": id_point}
    points = {isolation: point for isolation, point in points.items() if point in (DEFAULT_ID, *keys)}
    if points and muon_cuts.pf_isolation not in points:
        raise UserError(
            f"{settings.channel}.selection.muon has the {id_point} ID and pf_isolation: "
            f"{muon_cuts.pf_isolation or 'null'}, for which eras.{era_name}.muon_iso has no scale factor. Set "
            f"pf_isolation to {' or '.join(points)}, or add muon_iso to corrections.off."
        )
    return points.get(str(muon_cuts.pf_isolation), id_point)


def _select_id_lookups(settings: Settings, era_name: str, names: Collection[str]) -> eras.Era:
    """Return the era with the lookups of the corrections `names` for the selection's ID working points."""
    era = settings.get_era(era_name)
    id_points = settings.analysis.selection.list_id_points()
    points = {key: id_points.get(kind, DEFAULT_ID) for key, (kind, _) in _ID_LOOKUPS.items()}
    if "muon_iso" in names:
        points["muon_iso"] = _select_isolation_point(settings, era_name, points["muon_iso"])

    def select_lookup(key: str, spec: eras.LookupSettings) -> eras.LookupSettings:
        kind, name = _ID_LOOKUPS[key]
        if not spec.by_id:
            return spec
        if (change := spec.by_id.get(points[key])) is None:
            raise UserError(
                f"{settings.channel}.selection.{kind}.id is {id_points[kind]}, and eras.{era_name}.{key} has no scale "
                f"factor for it. Add '{points[key]}' to its by_id, where {{}} keeps the factor of the tight ID; or "
                f"add {name} to corrections.off."
            )
        return spec.model_copy(update={"name": change.name or spec.name, "fixed": spec.fixed | change.fixed})

    changes: dict[str, object] = {}
    for key, (_, name) in _ID_LOOKUPS.items():
        specs = getattr(era, key)
        if specs and name in names and points[key] != DEFAULT_ID:
            is_list = isinstance(specs, tuple)
            changes[key] = tuple(select_lookup(key, spec) for spec in specs) if is_list else select_lookup(key, specs)
    return era.model_copy(update=changes) if changes else era


def _list_configured(era: eras.Era, *, is_mc: bool, with_variations: bool, uses_photons: bool) -> set[str]:
    """Return the names of the corrections that `era` defines for this kind of sample."""
    specs: dict[str, object] = {"jet_scale": era.jet_energy, "jet_veto": era.jet_veto, "jet_id": era.jet_id}
    specs |= {"pileup_jet_id": era.pileup_jet_id, "met_xy": era.met_xy and era.met_xy.enabled}
    specs |= {name: getattr(era, name) for name in LEPTON_ENERGIES}
    if uses_photons:
        specs["photon_energy"] = era.photon_energy
    if is_mc:
        specs |= {name: getattr(era, name) for name in (*LEPTON_FACTORS, "pileup", "prefiring", "b_tagging")}
        specs["trigger"] = era.electron_trigger or era.muon_trigger
        specs["jet_resolution"] = era.jet_energy and era.jet_energy.resolution
        if uses_photons:
            specs |= {name: getattr(era, name) for name in PHOTON_FACTORS}
    if with_variations:
        specs["unclustered"] = era.unclustered
        specs["theory"] = era.theory
    return {name for name, spec in specs.items() if spec}


def has_user_factor(settings: Settings, name: str) -> bool:
    """Return whether the channel's `factors` or a plugin define `name`, which then replaces the era's correction."""
    return name in settings.analysis.factors or any(entry.name == name for entry in settings.list_plugin_functions())


@dataclass(frozen=True)
class CorrectionPlan:
    """The corrections that apply to one sample. `name in plan` tests for one of them.

    Attributes:
        names: The corrections, by the names that `corrections.off` takes.
        has_variations: Whether systematic variations are computed.
        jes_sources: The name of the uncertainty correction of each JES source that is varied.
        is_mc: Whether the sample is simulation.
        rebuilds_met: Whether the type-1 MET is rebuilt from the raw one, in files that have the fields for that.
    """

    era: eras.Era
    names: frozenset[str]
    has_variations: bool
    jes_sources: Mapping[str, str] = field(default_factory=dict)
    is_mc: bool = True
    rebuilds_met: bool = False

    @classmethod
    def from_sample(cls, settings: Settings, sample: Sample, *, uses_photons: bool) -> CorrectionPlan:
        """Return the plan of `sample`. Photon corrections apply only if the channel `uses_photons`."""
        settings = settings.apply_era_defaults(sample.era)
        era = settings.get_era(sample.era)
        if not sample.corrected:
            return cls(era, names=frozenset(), has_variations=False)
        with_variations = sample.is_mc and settings.systematics.enabled
        names = _list_configured(era, is_mc=sample.is_mc, with_variations=with_variations, uses_photons=uses_photons)
        if sample.may_be_ttbar and era.top_pt and not has_user_factor(settings, top_pt.SOURCE):
            names.add(top_pt.SOURCE)
        names -= {*settings.corrections.off, *sample.omitted_corrections}
        if not getattr(getattr(settings.analysis.selection, "photon", None), "electron_veto", False):
            names.discard("photon_electron_veto")
        # The corrections of the MET are those of the era's collection, and not of a branch that the user has chosen.
        has_era_met = "MET_pt" not in settings.branches
        if not has_era_met:
            names.discard("met_xy")
        jet_energy = era.jet_energy if "jet_scale" in names else None
        rebuilds_met = bool(jet_energy and jet_energy.rebuild_met and jet_energy.has_scale(is_mc=sample.is_mc))
        jes_sources = {}
        if with_variations and jet_energy:
            jes_sources = list_jes_sources(jet_energy, sample.era, is_split=settings.systematics.split_jes)
        era = _select_id_lookups(settings, sample.era, names)
        return cls(
            era,
            names=frozenset(names),
            has_variations=with_variations,
            jes_sources=jes_sources,
            is_mc=sample.is_mc,
            rebuilds_met=rebuilds_met and has_era_met,
        )

    def __contains__(self, name: str) -> bool:
        return name in self.names

    @property
    def shift_sources(self) -> list[str]:
        """The systematic sources that change objects, so that the selection is repeated for them."""
        if not self.has_variations:
            return []
        jet_energy = self.era.jet_energy
        photon_energy = self.era.photon_energy
        sources = []
        if "jet_resolution" in self and jet_energy and jet_energy.resolution_factor:
            sources.append("jer")
        sources += self.jes_sources
        if "unclustered" in self:
            sources.append("unclustered")
        if "photon_energy" in self and photon_energy:
            if photon_energy.scale or photon_energy.uncertainty:
                sources.append("photon_scale")
            if photon_energy.smearing or photon_energy.stored_smearing:
                sources.append("photon_smearing")
        if "electron_energy" in self:
            sources += ["electron_scale", "electron_smearing"]
        if "muon_momentum" in self and self.era.muon_momentum:
            sources += self.era.muon_momentum.shift_sources
        return sources

    def _get_photon_energy_file(self) -> str | None:
        return self.era.photon_energy.file if self.era.photon_energy and "photon_energy" in self else None

    def list_required_fields(self) -> dict[str, list[str]]:
        """Return the fields that a file must have, by the name of the correction that needs them."""
        jet_energy = self.era.jet_energy
        has_scale_table = jet_energy and jet_energy.has_scale(is_mc=self.is_mc)
        fields_by_correction = {
            "pileup": ["Pileup_nTrueInt"],
            "prefiring": [f"L1PreFiringWeight_{suffix}" for suffix in ("Nom", "Up", "Dn")],
            "b_tagging": ["Jet_hadronFlavour"],
            "jet_scale": ["Jet_rawFactor", "Jet_area", "Rho"] if has_scale_table else [],
            "jet_resolution": ["Rho", "Jet_genJetIdx", "GenJet_pt", "GenJet_eta", "GenJet_phi"],
            "jet_veto": self.era.list_jet_veto_fields(),
            "pileup_jet_id": ["Jet_puId", "Jet_genJetIdx"] if self.is_mc else ["Jet_puId"],
            "met_xy": list(self.era.met_xy.fields) if self.era.met_xy else [],
            "unclustered": [f"MET_unclustered{direction}{axis}" for direction in ("Up", "Down") for axis in "XY"],
            "electron_energy": ["Electron_deltaEtaSC", "Electron_r9", *([] if self.is_mc else ["Electron_seedGain"])],
            "muon_momentum": self.era.muon_momentum.list_fields(is_mc=self.is_mc) if self.era.muon_momentum else [],
            "photon_electron_veto": ["Photon_electronVeto", "Photon_r9"],
            "photon_energy": ["Photon_r9", "Photon_seedGain"] if self._get_photon_energy_file() else [],
        }
        return {name: fields for name, fields in fields_by_correction.items() if name in self}

    def iter_optional_fields(self) -> Iterator[str]:
        """Yield the fields that the corrections use if a file has them."""
        if self.names & {"jet_scale", "jet_resolution", "jet_veto"}:
            yield from ("Jet_chEmEF", "Jet_neEmEF", "Jet_muonSubtrFactor")
        if self.rebuilds_met:
            yield from (*RAW_MET_FIELDS, *OPTIONAL_RAW_MET_FIELDS)
        if self.names & {"electron_reco", "electron_id", "trigger"}:
            yield "Electron_deltaEtaSC"
        if self.era.energy and self.names & {*PHOTON_FACTORS, "photon_energy"}:
            yield "Photon_clusterEta"
        if "photon_energy" in self and self.era.photon_energy and self.has_variations:
            yield from self.era.photon_energy.stored_fields
        if "theory" in self:
            yield from theory.FIELDS
        if top_pt.SOURCE in self:
            yield from top_pt.FIELDS

    def list_files(self) -> set[str]:
        """Return the names of the correctionlib files that the corrections are loaded from."""
        era = self.era
        specs = [spec for name in (*LEPTON_FACTORS, *PHOTON_FACTORS) if name in self for spec in getattr(era, name)]
        specs += [getattr(era, name) for name in ("pileup", "b_tagging", "jet_veto", "jet_id") if name in self]
        specs += [getattr(era, name) for name in LEPTON_ENERGIES if name in self]
        if "met_xy" in self:
            specs.append(era.met_xy)
        if "pileup_jet_id" in self and self.is_mc:
            specs.append(era.pileup_jet_id)
        if "trigger" in self:
            specs += [era.electron_trigger, era.muon_trigger]
        if self.names & {"jet_scale", "jet_resolution"}:
            specs.append(era.jet_energy)
        file_names = {spec.file for spec in specs if spec}
        if era.jet_energy and "jet_resolution" in self:
            file_names.add(era.jet_energy.smearing_file)
        if photon_energy_file := self._get_photon_energy_file():
            file_names.add(photon_energy_file)
        return file_names
