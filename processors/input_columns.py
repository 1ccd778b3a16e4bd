"""Find what the user's formulas need from the ROOT files: branches, fields of objects, and generator-level columns."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from configs import expressions
from configs.additions import SELECTED_OBJECTS, UserObservable, UserScaleFactor
from configs.channel_settings import ChannelSettings
from configs.documents import suggest_name
from configs.errors import UserError
from configs.settings import Settings
from processors.events.format_sources import KINEMATIC_FIELDS, NANOAOD_SOURCES, FieldSource, build_delphes_sources
from processors.events.formats import BranchMapping
from processors.samples.sample import Sample
from tthcp.storage.event_store import IDENTITY_NAMES

if TYPE_CHECKING:
    from processors.channel_description import Channel

# Marks a field of the branch mapping as the user's, so that it can't be taken for one that a selection reads.
USER_FIELD = "user:"
# Starts the field of a list whose length stands for a counter such as `nJet`, since NanoEvents have no counters.
COUNTED_FIELD = USER_FIELD + "count:"
# Starts the name of the column that holds the product of a scale factor over an event's objects.
OBJECT_FACTOR = "SF_"
GENERATOR_FIELDS = (*KINEMATIC_FIELDS, "pdgId", "mother")
GENERATOR_COLUMNS = tuple(
    f"gen_{quantity}_{particle}"
    for particle in ("top", "antitop", "tt", "higgs")
    for quantity in ("pt", "eta", "phi", "y", "m")
)
_LEPTON_FIELDS = (*KINEMATIC_FIELDS, "charge", "iso", "flavour")
# The fields that selected objects have in every format, with their corrections. Any other is read from its branch.
BUILT_IN_FIELDS = {
    "Electron": _LEPTON_FIELDS,
    "Muon": _LEPTON_FIELDS,
    "Photon": ("pt", "eta", "phi", "iso"),
    "Jet": (*KINEMATIC_FIELDS, "btag"),
}


def list_formula_names(formulas: Iterable[str]) -> list[str]:
    """Return the names that any of `formulas` reads."""
    return sorted({name for formula in formulas for name in expressions.list_column_names(formula)})


def select_factors(settings: Settings, sample: Sample) -> dict[str, UserScaleFactor]:
    """Return the user's scale factors that apply to `sample`."""
    if not (sample.is_mc and sample.corrected):
        return {}
    return {
        name: factor
        for name, factor in settings.analysis.factors.items()
        if (factor.processes is None or sample.process in factor.processes)
        and (factor.eras is None or sample.era in map(settings.resolve_era_name, factor.eras))
    }


def has_user_pileup_id_factor(settings: Settings, sample: Sample) -> bool:
    """Return whether one of the channel's `factors` applies the table of the era's pileup jet ID to `sample`."""
    spec = settings.eras[sample.era].pileup_jet_id
    user_factors = select_factors(settings, sample).values()
    return spec is not None and any(factor.correction == spec.name for factor in user_factors)


def iter_event_formulas(section: ChannelSettings, factors: Mapping[str, UserScaleFactor]) -> Iterator[tuple[str, str]]:
    """Yield the key and the text of each formula of an event's columns in the observables, the cuts and `factors`."""
    for group, definitions in (("observables", section.observables), ("factors", factors)):
        for name, definition in definitions.items():
            if definition.objects is None:
                yield from ((f"{group}.{name}", formula) for formula in definition.formulas)
    yield from ((condition.key, condition.formula) for condition in section.list_all_conditions())


def is_input_column(name: str, channel: Channel, section: ChannelSettings) -> bool:
    """Return whether `name` stands for a branch or a generator-level column."""
    if name in channel.observables or name in IDENTITY_NAMES:
        return False
    return name in section.columns or name in GENERATOR_COLUMNS or name != name.lower()


@dataclass(frozen=True)
class InputColumns:
    """What is computed from the ROOT file of one sample for the user's settings.

    Attributes:
        keys: The key of a setting that needs each branch or generator-level column, by the column's name.
        optional_names: Those of them that are NaN if the file lacks them.
        observables: The observables of objects, by name.
        factors: The scale factors of objects, by name.
    """

    keys: Mapping[str, str]
    optional_names: frozenset[str]
    observables: Mapping[str, UserObservable]
    factors: Mapping[str, UserScaleFactor]

    @classmethod
    def from_sample(cls, channel: Channel, settings: Settings, sample: Sample) -> InputColumns:
        """Return what `sample` needs. A scale factor's inputs are needed only where it applies."""
        section = settings.analysis
        factors = select_factors(settings, sample)
        keys = {
            name: key
            for key, formula in iter_event_formulas(section, factors)
            for name in expressions.list_column_names(formula)
        }
        unread_names = set(section.columns) - keys.keys()
        keys |= dict.fromkeys(unread_names, "columns")
        return cls(
            keys={name: keys[name] for name in sorted(keys) if is_input_column(name, channel, section)},
            # Collision data has no generator-level branches.
            optional_names=frozenset(() if sample.is_mc else unread_names),
            observables={name: entry for name, entry in section.observables.items() if entry.objects},
            factors={name: factor for name, factor in factors.items() if factor.objects},
        )

    def __bool__(self) -> bool:
        return bool(self.keys or self.observables or self.factors)

    def to_document(self) -> list[Any]:
        """Return JSON values that identify the columns' content, but for that of the factors' files."""
        presentation = {"range", "label", "parity", "network_input"}
        return [
            list(self.keys),
            {name: entry.model_dump(mode="json", exclude=presentation) for name, entry in self.observables.items()},
            {name: factor.model_dump(mode="json", exclude={"file"}) for name, factor in self.factors.items()},
        ]


def _fill_nan(template: Any) -> Any:
    return np.full(len(template), np.nan)


class _FieldMapper:
    """Collects the sources of the user's fields in one file. An empty file need not have any branch."""

    def __init__(
        self, settings: Settings, file: str, available: Collection[str], mapping: BranchMapping, *, is_empty: bool
    ) -> None:
        self.sources = dict(mapping.sources)
        self._settings = settings
        self._file = file
        self._available = available
        self._is_delphes = mapping.format == "Delphes"
        self._is_empty = is_empty

    def _add_field(self, field: str, branch: str, key: str, *, is_optional: bool = False) -> None:
        if branch in self._available or self._is_empty:
            self.sources[field] = FieldSource((branch,))
        elif not is_optional:
            hint = suggest_name(branch, self._available)
            hint = hint if hint.startswith("did you mean") else "check the name."
            remedy = " If only some datasets have it, list their 'processes'." if key.startswith("factors") else ""
            raise UserError(f"{self._settings.channel}.{key}: {self._file} has no branch {branch}; {hint}{remedy}")

    def _find_event_branch(self, name: str) -> str:
        """Return the branch that a formula calls `name`. A Delphes branch has a dot in place of the first _."""
        return name.replace("_", ".", 1) if self._is_delphes and name not in self._available else name

    def _is_counter(self, name: str) -> bool:
        return name.startswith("n") and f"{name[1:]}_pt" in self._available

    def add_column(self, name: str, key: str, *, is_optional: bool) -> None:
        """Map the branches of the event's column `name`, which the setting `key` needs."""
        if name in GENERATOR_COLUMNS:
            table = build_delphes_sources(self._settings.delphes) if self._is_delphes else NANOAOD_SOURCES
            for member in GENERATOR_FIELDS:
                field = f"GenPart_{member}"
                branch = self._settings.branches.get(field, table[field][0].branches[0])
                self._add_field(f"GenPart_{USER_FIELD}{member}", branch, key, is_optional=is_optional)
            return
        if self._is_counter(name):
            self._add_field(COUNTED_FIELD + name, f"{name[1:]}_pt", key)
            return
        collection, _, member = name.partition("_")
        if member and name in self._available and f"n{collection}" in self._available:
            raise UserError(
                f"{self._settings.channel}.{key}: branch {name} has a value for each {collection}. Define an "
                f"observable with objects: {collection}, formula: {member}, and 'rank' or 'reduce'."
            )
        self._add_field(USER_FIELD + name, self._find_event_branch(name), key, is_optional=is_optional)

    def _get_object_branch(self, kind: str, member: str, *, is_selected: bool) -> str:
        if not self._is_delphes:
            return kind if member == kind else f"{kind}_{member}"
        collection = self.sources[f"{kind}_pt"].branches[0].partition(".")[0] if is_selected else kind
        return f"{collection}.{member}"

    def add_object_fields(self, objects: str, names: Iterable[str], key: str) -> None:
        """Map the `names` in formulas of `objects`. One that is no field of theirs may be a branch of the event."""
        is_selected = objects in SELECTED_OBJECTS
        kinds = SELECTED_OBJECTS.get(objects, (objects,))
        has_field = is_selected
        for name in names:
            if is_selected and name in BUILT_IN_FIELDS[kinds[0]]:
                continue
            branches = {kind: self._get_object_branch(kind, name, is_selected=is_selected) for kind in kinds}
            is_field = any(branch in self._available for branch in branches.values())
            if not is_field and (self._is_counter(name) or self._find_event_branch(name) in self._available):
                self.add_column(name, key, is_optional=False)
                continue
            has_field = True
            for kind, branch in branches.items():
                self._add_field(f"{kind}_{USER_FIELD}{name}", branch, key)
            if objects in ("electrons", "muons"):
                # Electrons and muons are one collection, so both need every field.
                other_kind = "Muon" if objects == "electrons" else "Electron"
                filler = FieldSource(self.sources[f"{other_kind}_pt"].branches, _fill_nan)
                self.sources.setdefault(f"{other_kind}_{USER_FIELD}{name}", filler)
        if not has_field:
            raise UserError(f"{self._settings.channel}.{key} reads no field of {objects}. Name one, as in 'pt > 0'.")


def add_input_fields(
    mapping: BranchMapping,
    columns: InputColumns,
    settings: Settings,
    file: str,
    available: Collection[str],
    *,
    is_empty: bool,
) -> BranchMapping:
    """Return `mapping` with the fields that `columns` are computed from.

    Raises:
        UserError: `file`, which has the branches `available`, lacks one; or a formula reads a list as one value.
    """
    if not columns:
        return mapping
    mapper = _FieldMapper(settings, file, available, mapping, is_empty=is_empty)
    for name, key in columns.keys.items():
        mapper.add_column(name, key, is_optional=name in columns.optional_names)
    for group, definitions in (("observables", columns.observables), ("factors", columns.factors)):
        for name, entry in definitions.items():
            mapper.add_object_fields(str(entry.objects), list_formula_names(entry.formulas), f"{group}.{name}")
    return BranchMapping(mapping.format, mapper.sources)
