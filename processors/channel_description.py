"""The description of a channel: all that the other stages need, available without importing coffea or numba."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from operator import itemgetter
from pathlib import Path

from configs.additions import UserObservable, UserScaleFactor
from configs.channel_settings import ChannelSettings
from configs.documents import suggest_name
from configs.errors import UserError
from configs.plugins.declarations import FunctionDeclaration
from configs.settings import Settings
from configs.statistics import AxisSettings
from configs.working_points import ID_BRANCHES
from processors import ecal_filter, preselection
from processors.corrections.correction_plan import CorrectionPlan
from processors.corrections.pdf_members import MEMBER_PREFIX
from processors.events import formats
from processors.events.format_sources import list_jet_id_fields
from processors.events.opt_outs import OptOut, RequiredFields, format_set_option, merge_required_fields
from processors.input_columns import (
    GENERATOR_COLUMNS,
    InputColumns,
    add_input_fields,
    is_input_column,
    list_formula_names,
)
from processors.samples.sample import Sample
from processors.selection import list_lepton_cut_fields
from processors.shifted_columns import select_shifted_columns
from processors.skims.object_counts import ObjectCounts
from reco.inputs import Inputs
from reco.observables import learned_observables, parton_level_observables
from reco.observables.definition import Observable, Parity
from reco.theory import couplings
from tthcp.storage.event_store import ASSIGNMENTS, CHECKPOINTS, FACTOR, IDENTITY_NAMES, NOMINAL, REGIONS, SHIFTED

# The tables and the results use these names, and names with these prefixes, for things other than observables.
_RESERVED_NAMES = (
    "event",
    "run",
    "region",
    "region_bits",
    "shift",
    "dataset",
    "process",
    "variation",
    "assignments",
    "solved_by",
    "n_roots",
    "assignment_score",
    "b_scale",
    "bbar_scale",
    "met_scale",
    "fingerprint",
    "format_version",
    *couplings.TERMS,
    *GENERATOR_COLUMNS,
)
_CUTFLOW_STEPS = ("read", "trigger", "blinding", "selected", "reconstructed")
_RESERVED_PREFIXES = ("weight", "truth_", "parton_", "jet_", "b_jet_", "lepton_charge", FACTOR, MEMBER_PREFIX)


def list_fields(collection: str, *names: str) -> list[str]:
    """Return the fields `names` of `collection`, as NanoAOD spells them: `Jet_pt`."""
    return [f"{collection}_{name}" for name in names]


TRUTH_FIELDS = tuple(list_fields("GenPart", "pt", "eta", "phi", "mass", "pdgId", "mother"))
_COMMON_FIELDS = (
    *list_fields("Jet", "pt", "eta", "phi", "mass", "id", "btag"),
    *list_fields("MET", "pt", "phi"),
    *list_fields("Electron", "pt", "eta", "phi", "mass", "charge", "id", "iso"),
    *list_fields("Muon", "pt", "eta", "phi", "mass", "charge", "id", "iso"),
)


def _is_name_in_use(name: str, observables: Collection[str]) -> bool:
    return name in observables or name in _RESERVED_NAMES or name.startswith(_RESERVED_PREFIXES)


def _is_rate_name(name: str) -> bool:
    return name == "lumi" or name.startswith(("rate_", "free_"))


def _select_id_branches(settings: Settings, available: Collection[str]) -> dict[str, str]:
    """Return the branch of each ID field whose working point is not in the default branch. Delphes has no IDs."""
    if formats.detect_format(available) == "Delphes":
        return {}
    branches = {}
    for kind, point in settings.analysis.selection.list_id_points().items():
        id_field = f"{kind.title()}_id"
        if alternatives := ID_BRANCHES[id_field].get(point):
            branches[id_field] = next((branch for branch in alternatives if branch in available), alternatives[0])
    return branches


def _describe_added_observable(name: str, definition: UserObservable | FunctionDeclaration) -> Observable:
    assert definition.range is not None
    return Observable(
        name=name,
        label=(definition.label or name).replace("$", r"\$"),
        low=definition.range[0],
        high=definition.range[1],
        parity=Parity(definition.parity),
        formula=itemgetter(name),
        group="added",
    )


@dataclass(frozen=True, kw_only=True)
class Channel:
    """The description of an analysis channel. `register_channel` makes it available to every stage.

    Attributes:
        name: The value of `--channel`, the key of the channel's settings, and the name of its output directory.
        processor_class: The dotted path of the channel's `ChannelProcessor`, which is imported only to process events.
        settings_class: The type of the channel's section of the settings.
        observables: The observables that the processor computes, by name.
        other_columns: The processor's columns without a histogram that formulas and cuts may read.
        leading_observables: The observables that are plotted, and stored with their systematic variations, by default.
        resolution_observables: The observables whose resolution the report shows. They need `truth_` columns.
        inputs: The columns that the networks take, and the symmetries of the final state.
        higgs_decay: The Higgs decay mode, which selects the signal's branching ratio: `bb` or `gammagamma`.
        default_axes: The fit's binning if the networks that its default axes need are not trained.
        get_extra_fields: A function of the settings, the sample and a file's branch names. It returns the fields that
            the processor reads in addition to those of jets, MET, electrons and muons.
        example: The dataset list that runs if no input is given.
        uses_photons: Whether the photon corrections apply.
        has_calibration: Whether the channel uses the reconstruction that `tthcp calibrate` fits.
        min_object_counts: The objects that every region needs. `tthcp skim` drops the events that have fewer.
    """

    name: str
    processor_class: str
    settings_class: type[ChannelSettings]
    observables: Mapping[str, Observable]
    other_columns: tuple[str, ...] = ()
    leading_observables: tuple[str, ...]
    resolution_observables: tuple[str, ...] = ()
    inputs: Inputs
    higgs_decay: str
    default_axes: tuple[AxisSettings, ...]
    get_extra_fields: Callable[[Settings, Sample, Collection[str]], RequiredFields] | None = None
    example: Path | None = None
    uses_photons: bool = False
    has_calibration: bool = False
    min_object_counts: ObjectCounts = field(default_factory=ObjectCounts)

    @property
    def processor_module(self) -> str:
        """The name of the module that defines the processor."""
        return self.processor_class.rpartition(".")[0]

    @property
    def lepton_count(self) -> int:
        """The number of top quarks that decay to a charged lepton."""
        return len(self.inputs.leptons)

    @property
    def hadronic_w_count(self) -> int:
        """The number of top quarks whose W boson decays to quarks."""
        return 2 - self.lepton_count

    @property
    def tops_exchangeable(self) -> bool:
        """Whether CP exchanges the two reconstructed top quarks."""
        return self.inputs.like_tops

    def get_b_tag_threshold(self, settings: Settings, era_name: str) -> float:
        """Return the lower limit on a b jet's b-tag score in the era `era_name`.

        Raises:
            UserError: `selection.b_tag` names a working point that the era's tagger lacks.
        """
        section = settings.apply_era_defaults(era_name).get_channel_section(self.name)
        era = settings.eras[era_name]
        b_tag = section.selection.b_tag
        if not isinstance(b_tag, str):
            return section.get_tagger_threshold(era.chosen_tagger) if b_tag is None else b_tag
        named_points = era.chosen_tagger.list_named_points()
        if b_tag not in named_points:
            raise UserError(
                f"{self.name}.selection.b_tag: tagger {era.tagger} of era '{era_name}' has no working point '{b_tag}'. "
                f"Give a number, or set eras.{era_name}.taggers.{era.tagger}.named_points.{b_tag}."
            )
        return named_points[b_tag]

    def get_blind_window(self, settings: Settings) -> tuple[float, float] | None:
        """Return the `m_higgs` range in which collision data is blinded, or None for the whole signal region."""
        return settings.get_channel_section(self.name).get_blind_window()

    def get_calibration_path(self, settings: Settings) -> Path | None:
        """Return the user's calibration file for the reconstruction, if there is one."""
        return settings.get_channel_section(self.name).get_calibration_path()

    def list_varied_observables(self, settings: Settings) -> tuple[str, ...]:
        """Return the observables whose histograms are stored for each systematic variation."""
        if settings.systematics.observables is not None:
            return settings.systematics.observables
        plugin_observables = settings.select_channel(self.name).list_plugin_functions("observable")
        return (*self.leading_observables, *(function.name for function in plugin_observables))

    def _check_column_names(
        self, key: str, names: Iterable[str], observables: Collection[str], section: ChannelSettings
    ) -> None:
        """Raise UserError unless each of `names` is one of `observables`, another stored column or a branch."""
        known_names = [*observables, *self.other_columns, *self.inputs.measured, *IDENTITY_NAMES, *GENERATOR_COLUMNS]
        for name in names:
            if name not in known_names and not is_input_column(name, self, section):
                hint = suggest_name(name.replace("truth_", "gen_", 1), known_names)
                raise UserError(
                    f"{self.name}.{key}: unknown observable '{name}'; {hint} (Only cuts can read the outputs of "
                    f"{self.name}.models, and a branch without a capital letter must be in {self.name}.columns.)"
                )

    def _check_formulas(
        self,
        key: str,
        definition: UserObservable | UserScaleFactor,
        observables: Collection[str],
        section: ChannelSettings,
    ) -> None:
        """Check the names that the setting `key` reads. Those of objects' fields are checked against each file."""
        if definition.objects is None:
            self._check_column_names(key, list_formula_names(definition.formulas), observables, section)
        elif definition.objects == "photons" and not self.uses_photons:
            raise UserError(f"{self.name}.{key}: the channel selects no photons. For the file's, use objects: Photon.")

    def _add_plugin_observables(self, settings: Settings) -> Channel:
        """Return a copy of the channel with the plugins' observables, or raise UserError if a name is in use."""
        observables = dict(self.observables)
        inputs = self.inputs
        for function in settings.list_plugin_functions():
            name = function.name
            if function.kind == "weight":
                is_in_use = _is_rate_name(name) or name in settings.analysis.factors
            elif function.kind == "observable":
                is_in_use = _is_name_in_use(name, observables) or name in settings.analysis.observables
            else:
                is_in_use = name in observables or name in _CUTFLOW_STEPS
            if is_in_use:
                path = next(plugin.path for plugin in settings.plugins.values() if function in plugin.functions)
                raise UserError(
                    f"plugin {path}: the {self.name} channel already uses or reserves the name '{name}'. "
                    f"Rename the {function.kind.replace('_', ' ')}."
                )
            if function.kind == "observable":
                observables[name] = _describe_added_observable(name, function)
            if function.network_input:
                inputs = inputs.add_input(name, is_even=function.parity == "even")
        return replace(self, observables=observables, inputs=inputs)

    def add_user_observables(self, settings: Settings) -> Channel:
        """Return a copy of the channel that also has the user-defined observables of `settings`.

        Raises:
            UserError: A formula names an unknown observable, or a user-defined name is already in use.
        """
        section = settings.get_channel_section(self.name)
        plugin_channel = self._add_plugin_observables(settings.select_channel(self.name))
        observables = dict(plugin_channel.observables)
        inputs = plugin_channel.inputs
        for name, definition in section.observables.items():
            self._check_formulas(f"observables.{name}", definition, observables, section)
            if _is_name_in_use(name, observables) or name in section.columns:
                raise UserError(f"{self.name}.observables: the tables already use the name '{name}'. Choose another.")
            observables[name] = _describe_added_observable(name, definition)
            if definition.network_input:
                inputs = inputs.add_input(name, is_even=definition.parity == "even")
        for name, factor in section.factors.items():
            if _is_rate_name(name):
                raise UserError(f"{self.name}.factors: the fit uses names such as '{name}' for rates. Choose another.")
            self._check_formulas(f"factors.{name}", factor, observables, section)
            for era_name in factor.eras or ():
                try:
                    settings.resolve_era_name(era_name)
                except UserError as error:
                    raise UserError(f"{self.name}.factors.{name}.eras: {error}") from None
        for name in section.columns:
            is_in_use = _is_name_in_use(name, plugin_channel.observables) and name not in GENERATOR_COLUMNS
            if is_in_use or name in IDENTITY_NAMES:
                raise UserError(f"{self.name}.columns: the tables already use the name '{name}'. Remove it.")
        for name in section.regions:
            if name in observables:
                raise UserError(f"{self.name}.regions: '{name}' is the name of an observable. Choose another.")
        return replace(self, observables=observables, inputs=inputs)

    def add_network_outputs(self, settings: Settings) -> Channel:
        """Return a copy of the channel that also has the user-defined observables and the networks' outputs.

        Raises:
            UserError: The settings name an unknown observable, or define a column twice.
        """
        channel = self.add_user_observables(settings)
        observables = dict(channel.observables)
        for name, options in settings.select_channel(self.name).models.items():
            try:
                outputs = learned_observables.describe_outputs(name, options)
            except KeyError as error:
                hint = suggest_name(error.args[0], parton_level_observables.OBSERVABLES)
                raise UserError(f"networks.{name}.observables: unknown observable {error}; {hint}") from None
            for column in (name, *outputs):
                if _is_name_in_use(column, observables) or column in settings.get_channel_section(self.name).columns:
                    raise UserError(f"network '{name}' would give a second column '{column}'. Rename the network.")
            observables |= outputs
        section = settings.get_channel_section(self.name)
        for condition in section.list_all_conditions():
            self._check_column_names(condition.key, condition.columns, observables, section)
        return replace(channel, observables=observables)

    def check_process_observables(self, settings: Settings) -> None:
        """Check that the stored histograms use no network output, since `process` runs before the networks.

        Raises:
            UserError: `systematics.observables` names a network output.
        """
        for name in self.list_varied_observables(settings):
            if self.observables[name].group in learned_observables.GROUPS:
                raise UserError(
                    f"systematics.observables can't use '{name}', a network's output. Make it an axis of the fit."
                )

    def _list_required_fields(
        self, settings: Settings, sample: Sample, plan: CorrectionPlan, available: Collection[str]
    ) -> RequiredFields:
        fields: RequiredFields = dict.fromkeys(_COMMON_FIELDS)
        if self.get_extra_fields is not None:
            fields |= self.get_extra_fields(settings, sample, available)
        fields["event"] = None
        if sample.is_mc:
            fields["genWeight"] = None
        fields |= dict.fromkeys(preselection.list_required_fields(sample))
        if sample.cp is not None and formats.has_truth(available):
            fields |= dict.fromkeys(TRUTH_FIELDS)
        fields |= sample.get_coupling_fields(available)
        fields_by_opt_out: dict[OptOut, Iterable[str]] = {
            OptOut(corrections=(name,)): names for name, names in plan.list_required_fields().items()
        }
        if "jet_id" in plan:
            fields_by_opt_out[OptOut(corrections=("jet_id",))] = list_jet_id_fields(available)
        if preselection.get_ecal_filter_runs(plan.era, sample):
            fields_by_opt_out[OptOut(assignments=(f"eras.{sample.era}.ecal_filter_runs=null",))] = ecal_filter.FIELDS
        return merge_required_fields(
            [
                fields,
                list_lepton_cut_fields(settings.analysis.selection, self.name, has_muon_iso="muon_iso" in plan),
                *(dict.fromkeys(names, opt_out) for opt_out, names in fields_by_opt_out.items()),
            ]
        )

    def _check_tagger_branch(self, settings: Settings, sample: Sample, plan: CorrectionPlan) -> None:
        """Reject an override of `Jet_btag` while the threshold or the scale factors of the era's tagger apply."""
        tagger_branch = settings.eras[sample.era].chosen_tagger.branch
        is_overridden = settings.branches.get("Jet_btag", tagger_branch) != tagger_branch
        if is_overridden and ("b_tagging" in plan or not isinstance(settings.analysis.selection.b_tag, float)):
            raise UserError(
                f"the threshold and b-tag corrections of era '{sample.era}' are for {tagger_branch}. Choose "
                f"a tagger with eras.{sample.era}.tagger; or set {self.name}.selection.b_tag to a number, "
                "with b_tagging in corrections.off."
            )

    def _check_jet_type(self, settings: Settings, plan: CorrectionPlan, file: str, available: Collection[str]) -> None:
        """Reject Run 2's corrections of CHS jets for NanoAOD v15, whose jets are PUPPI jets in every era."""
        spec = plan.era.jet_energy
        names = tuple(name for name in ("jet_scale", "jet_resolution") if name in plan)
        has_puppi_jets = "PFMET_pt" in available and "Jet_puId" not in available
        if has_puppi_jets and names and spec and "AK4PFchs" in (spec.simulation or ""):
            option = format_set_option(OptOut(corrections=names), settings.corrections.off)
            raise UserError(
                f"{file} is NanoAOD v15, which has PUPPI jets, but its era's jet_energy corrects CHS jets. Check its "
                f"'year'; or use NanoAOD v9; or set the era's jet_energy for PUPPI jets; or keep the stored jet "
                f"energies: {option}"
            )

    def resolve_branches(
        self, settings: Settings, sample: Sample, file: str, available: Collection[str], *, is_empty: bool = False
    ) -> formats.BranchMapping:
        """Map each field that the channel reads to the branches of one file.

        Args:
            settings: The analysis settings.
            sample: The file's dataset.
            file: The file's name, for error messages.
            available: The names of the file's branches.
            is_empty: Whether the file has no events, in which case it may lack any branch.

        Returns:
            The file's format, and the source branches of each field.

        Raises:
            UserError: The file lacks a branch that `sample` needs, or `branches` contradicts the era's tagger.
        """
        settings = settings.select_channel(self.name).apply_era_defaults(sample.era)
        era = settings.get_era(sample.era)
        plan = CorrectionPlan.from_sample(settings, sample, uses_photons=self.uses_photons)
        required = self._list_required_fields(settings, sample, plan, available)
        optional = [
            "run",
            "luminosityBlock",
            *plan.iter_optional_fields(),
            *preselection.list_optional_fields(era, sample),
        ]
        self._check_tagger_branch(settings, sample, plan)
        self._check_jet_type(settings, plan, file, available)
        settings.analysis.check_inverted_cuts(self.name, sample.era)
        self.get_b_tag_threshold(settings, sample.era)
        branch_mapping = formats.resolve_branches(
            file,
            available,
            required,
            optional,
            era,
            _select_id_branches(settings, available) | settings.branches,
            delphes=settings.delphes,
            tau_id_encoding=sample.tau_id_encoding,
            is_empty=is_empty,
            disabled_corrections=settings.corrections.off,
        )
        if not is_empty:
            preselection.check_flag_branches(era, sample, file, available)
        input_columns = InputColumns.from_sample(self, settings, sample)
        return add_input_fields(branch_mapping, input_columns, settings, file, available, is_empty=is_empty)

    def list_table_kinds(self, settings: Settings, sample: Sample) -> list[str]:
        """Return the kinds of table that the processor writes for each chunk of `sample`."""
        kinds = [NOMINAL]
        if settings.analysis.regions:
            kinds.append(REGIONS)
        if settings.needs_assignments:
            kinds += [ASSIGNMENTS[kind] for kind in kinds]
        if CorrectionPlan.from_sample(settings, sample, uses_photons=self.uses_photons).shift_sources:
            kinds.append(SHIFTED)
            if select_shifted_columns(self, settings).needs_assignments:
                kinds.append(ASSIGNMENTS[SHIFTED])
        return [*kinds, CHECKPOINTS]
