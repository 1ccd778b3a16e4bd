"""The coffea processor that every channel subclasses."""

import copy
import hashlib
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self, SupportsIndex, final, override

import awkward as ak
import numpy as np

from configs.errors import UserError
from configs.names import to_directory_name
from configs.plugins import loading
from configs.settings import Settings
from processors import duplicates, lepton_steps
from processors.additions import UserAdditions
from processors.channel_description import Channel
from processors.chunk_pass import build_chunk_tables
from processors.coffea_interface import ProcessorABC
from processors.column_reader import ColumnReader
from processors.corrections import counts, theory
from processors.corrections.applied import SampleCorrections
from processors.corrections.lookup import CorrectionFiles
from processors.derivation import ChunkTables
from processors.event_tables import ReconstructionResult
from processors.events import formats
from processors.events.branches import FieldPath, get_list_title, map_branch_paths
from processors.events.event_objects import EventObjects
from processors.events.objects import EventView, ObjectCollection
from processors.input_columns import has_user_pileup_id_factor
from processors.lumi_mask import CertifiedBlocks
from processors.output import ProcessorOutput, build_output
from processors.plugins.runner import PluginRunner
from processors.plugins.skimming import list_plugin_branches
from processors.samples.sample import Sample
from processors.selection import EventSelection
from processors.shifted_columns import select_shifted_columns
from reco.arrays import Booleans, Floats, Integers
from tthcp.storage.directory import OutputDirectory


@dataclass(frozen=True)
class _LoadedCorrections:
    """The content of the correction files that a sample needs."""

    corrections: SampleCorrections
    certified: CertifiedBlocks | None
    resolved_names: dict[str, set[str]]


@dataclass(frozen=True)
class _ChunkContext:
    """The description of the events that `process` is given. `results` collects what it computes from them."""

    sample: Sample
    branch_mapping: formats.BranchMapping
    metadata: Mapping[str, Any]
    results: list[tuple[ProcessorOutput, ChunkTables]] = field(default_factory=list)


def _get_corrections_key(settings: Settings, sample: Sample) -> tuple[Any, ...]:
    """Return a key that is equal for samples that share their corrections."""
    return (
        sample.era,
        sample.is_mc,
        sample.corrected,
        sample.may_be_ttbar,
        sample.period,
        sample.streams,
        sample.omitted_corrections,
        has_user_pileup_id_factor(settings, sample),
    )


def _wrap_array(array: Any, paths: Mapping[str, FieldPath], context: _ChunkContext) -> EventView:
    """Return a view of the events in the awkward `array`, whose branches are at `paths`."""
    event_numbers = array[paths[context.branch_mapping.sources["event"].branches[0]]]
    # `events.mask[...]` leaves None in place of the events that it rejects.
    is_present = ~ak.to_numpy(ak.is_none(event_numbers))

    def drop_masked_events(values: Any) -> Any:
        return values if is_present.all() else ak.drop_none(values[is_present], axis=0)

    def load_branch(name: str) -> Any:
        values = array[paths[name]]
        return values if is_present.all() else values[is_present]

    return EventView(
        load_branch,
        int(is_present.sum()),
        context.branch_mapping,
        context.metadata,
        load_nano_events=partial(drop_masked_events, array),
    )


class ChannelProcessor(ProcessorABC):
    """Selects, corrects and reconstructs the events of one channel, for the command and for coffea's `Runner`.

    A channel implements the hooks `select_leptons`, `select_objects` and `reconstruct_events`, and optionally
    `select_photons`. In a hook, `events.nano_events` gives any branch of the file.

    Args:
        settings: The analysis settings. The default is `Settings()`.
        tables: A directory to which `process` writes each chunk's event tables.

    Attributes:
        channel: The channel's description.
        extra_branches: The branches that hooks read from `events.nano_events`. Only dask-awkward events need this
            list, since their columns are chosen before any event is read.
    """

    channel: ClassVar[Channel]
    extra_branches: ClassVar[tuple[str, ...]] = ()

    def __init__(self, settings: Settings | None = None, tables: str | Path | None = None) -> None:
        self.settings = (settings or Settings()).select_channel(self.channel.name)
        self.tables = tables
        self.additions = UserAdditions(self.settings)
        self.column_reader = ColumnReader(self.channel, self.settings, self.additions)
        self.shifted_columns = select_shifted_columns(self.channel, self.settings)
        self.plugins = PluginRunner(self.settings)
        self._loaded_corrections: dict[tuple[Any, ...], _LoadedCorrections] = {}
        self._chunk_context: _ChunkContext | None = None

    @override
    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # A plugin may define this processor's class, so a worker executes the plugins first.
        plugins = loading.list_loaded_plugins(self.settings.plugins.values())
        return loading.reduce_after_plugins(plugins, super().__reduce_ex__(protocol))

    @abstractmethod
    def select_leptons(self, events: EventView, selection: EventSelection) -> ObjectCollection:
        """Apply to `selection` the cuts on leptons, which have their corrected pT, and return those that pass."""

    def select_photons(self, events: EventView, rows: Integers) -> ObjectCollection:
        """Return the photons of the events `rows` that pass all cuts except the one on pT, which shifts change."""
        return ObjectCollection.create_empty(len(rows))

    @abstractmethod
    def select_objects(self, objects: EventObjects, selection: EventSelection) -> EventObjects:
        """Apply the cuts on the corrected `objects`, and return the selected objects of the passing events."""

    @abstractmethod
    def reconstruct_events(
        self, objects: EventObjects, sample: Sample, selection: EventSelection, with_truth: bool
    ) -> ReconstructionResult:
        """Apply the signal region's cuts up to the step "selected", and reconstruct the events of all regions."""

    def find_candidate_events(self, objects: EventObjects, sample: Sample) -> Booleans:
        """Return a mask that includes each event that can enter a region under some shift. The rest are skipped.

        This optional hook is only an optimisation. `objects` are uncorrected, except that the `pt` of each jet and
        photon is an upper bound, which may be infinite. A subclass doesn't inherit the hook, since it may select more.
        """
        return np.ones(len(objects), bool)

    def bind_era(self, era_name: str) -> Self:
        """Return a processor whose `settings` have the selection of the era `era_name`. Every hook is called on it."""
        settings = self.settings.apply_era_defaults(era_name)
        if settings is self.settings:
            return self
        processor = copy.copy(self)
        processor.settings = settings
        return processor

    def is_blind(self, sample: Sample) -> bool:
        """Return whether the signal regions of `sample` are blinded."""
        return not sample.is_mc and not self.settings.unblind

    def load_corrections(self, *samples: Sample) -> None:
        """Load the corrections of `samples`, so that the processor can be sent to workers that lack their files.

        Raises:
            UserError: A file is missing or invalid, or one of the user's factors has the name of a systematic.
        """
        files_by_era = {
            name: CorrectionFiles.from_era(self.settings.corrections.folder, era, name)
            for name, era in self.settings.eras.items()
        }
        for sample in samples:
            key = _get_corrections_key(self.settings, sample)
            if key not in self._loaded_corrections:
                self._loaded_corrections[key] = self._read_correction_files(
                    sample, files_by_era[sample.era].create_view()
                )
            variation_names = self._loaded_corrections[key].corrections.list_variation_names()
            self.additions.check_factor_names(variation_names, sample)

    def _read_correction_files(self, sample: Sample, files: CorrectionFiles) -> _LoadedCorrections:
        certified_path = self.settings.eras[sample.era].certified
        if sample.stream and certified_path is None:
            raise UserError(f"collision data of {sample.era} needs eras.{sample.era}.certified, its luminosity JSON.")
        b_tag_threshold = self.channel.get_b_tag_threshold(self.settings, sample.era)
        return _LoadedCorrections(
            corrections=SampleCorrections(
                self.settings.apply_era_defaults(sample.era),
                sample,
                files,
                b_tag_threshold,
                uses_photons=self.channel.uses_photons,
            ),
            certified=CertifiedBlocks.from_file(certified_path) if sample.stream and certified_path else None,
            resolved_names=files.resolved_names,
        )

    def _get_loaded_corrections(self, sample: Sample) -> _LoadedCorrections:
        self.load_corrections(sample)
        return self._loaded_corrections[_get_corrections_key(self.settings, sample)]

    def get_corrections(self, sample: Sample) -> SampleCorrections:
        """Return the corrections of `sample`, loading them if necessary."""
        return self._get_loaded_corrections(sample).corrections

    def get_certified_blocks(self, sample: Sample) -> CertifiedBlocks | None:
        """Return the certified luminosity blocks of `sample`, or None if it is not collision data of a stream."""
        return self._get_loaded_corrections(sample).certified

    def get_resolved_names(self, sample: Sample) -> dict[str, list[str]]:
        """Return the names of the corrections that `sample` reads from each correctionlib file."""
        resolved_names = self._get_loaded_corrections(sample).resolved_names
        return {file_name: sorted(names) for file_name, names in resolved_names.items()}

    def iter_selected_objects(
        self, events: EventView, sample: Sample, *, with_shifts: bool
    ) -> Iterator[tuple[str | None, EventObjects, EventSelection]]:
        """Correct and select the objects of one chunk.

        Args:
            events: The chunk.
            sample: Its dataset.
            with_shifts: Whether to yield the systematic shifts too.

        Yields:
            The shift's name, the selected objects and the event selection; first for the nominal, whose name is None.
            The weights do not yet include the b-tag scale factor.
        """
        corrections = self.get_corrections(sample)
        uncorrected, selection = self.apply_lepton_cuts(events, sample)
        for shift, corrected in corrections.correct_objects(
            uncorrected, with_shifts, selection.diagnostic_counts
        ).items():
            if shift not in corrections.lepton_shifts:
                shift_selection = selection.copy()
                yield shift, self.select_corrected_objects(corrected, sample, shift_selection), shift_selection
        for shift in corrections.lepton_shifts if with_shifts else ():
            uncorrected, selection = self.apply_lepton_cuts(events, sample, shift)
            corrected = corrections.apply_nominal_factors(corrections.prepare_objects(uncorrected, Counter()))
            yield shift, self.select_corrected_objects(corrected, sample, selection), selection

    def apply_lepton_cuts(
        self, events: EventView, sample: Sample, shift: str | None = None
    ) -> tuple[EventObjects, EventSelection]:
        """Apply the preselection, and the cuts and scale factors of the leptons, which are those of `shift`.

        Returns:
            The objects of the passing events, whose jets and photons are uncorrected, and the selection.
        """
        selection = lepton_steps.apply_preselection(self, events, sample)
        corrected_events = lepton_steps.correct_leptons(self, events, sample, selection, shift)
        return lepton_steps.select_lepton_events(self, corrected_events, selection, sample), selection

    def select_corrected_objects(
        self, corrected: EventObjects, sample: Sample, selection: EventSelection
    ) -> EventObjects:
        """Apply the jet vetoes, the plugins' and the channel's cuts on `corrected`, and the objects' scale factors."""
        corrections = self.get_corrections(sample)
        objects = corrections.apply_jet_veto(self.plugins.keep_candidates(corrected), selection)
        objects = self.bind_era(sample.era).select_objects(self.plugins.cut_objects(objects, sample), selection)
        selection.multiply_weights(corrections.compute_object_factor(objects, selection.diagnostic_counts))
        return objects

    def count_b_tags(self, events: EventView, sample: Sample) -> tuple[int, dict[str, Floats]]:
        """Return the number of preselected events, and their sums from which the b-tag correction is measured."""
        _, objects, selection = next(self.iter_selected_objects(events, sample, with_shifts=False))
        method = self.get_corrections(sample).b_tagging
        return len(objects), method.compute_sums(objects.jets, selection.weights[objects.rows]) if method else {}

    def build_tables(self, events: EventView, sample: Sample) -> ChunkTables:
        """Select and reconstruct the events of one chunk, and return its tables."""
        return build_chunk_tables(self.bind_era(sample.era), events, sample)

    def check_blinding(self, reconstruction: ReconstructionResult) -> None:
        """Raise UserError if `reconstruct_events` has left blind collision data in the signal region."""
        is_blind = reconstruction.region_masks[0]
        if window := self.channel.get_blind_window(self.settings):
            # The margin allows for a mass that the channel cuts on in single precision.
            low = window[0] * (1 + 1e-4)
            high = window[1] * (1 - 1e-4)
            is_blind = is_blind & (reconstruction.columns["m_higgs"] > low) & (reconstruction.columns["m_higgs"] < high)
        if is_blind.any():
            raise UserError(
                f"{type(self).__name__}.reconstruct_events keeps blind collision data in the signal region. "
                "Leave those events out where self.is_blind(sample), or set unblind=true."
            )

    @final
    def build_output(
        self, chunk_tables: ChunkTables, sample: Sample, *, dataset: str, filename: str
    ) -> ProcessorOutput:
        """Fill the histograms of one chunk of the file `filename` from its tables."""
        return build_output(self.channel, self.settings, chunk_tables, sample, dataset=dataset, filename=filename)

    def process(self, events: Any) -> Any:
        """Process one chunk. The command and coffea's `Runner` both call this method.

        An override gets NanoEvents from either. It may filter or modify them before it calls `super().process`.

        Args:
            events: NanoEvents in virtual, eager or dask mode, whose `metadata` describes the dataset.

        Returns:
            `{dataset: ProcessorOutput}`. For dask-awkward events, a `Delayed` of that, over all partitions.

        Raises:
            UserError: The metadata is invalid, or a branch is missing or has invalid values.
        """
        if isinstance(events, EventView) and self._chunk_context is not None:
            return self._process_view(events, self._chunk_context)
        paths = map_branch_paths(events)
        context = self._chunk_context or self._build_context(events, paths)
        if hasattr(events, "npartitions"):
            return self._build_task_graph(events, paths, context)
        position = context.metadata.get("entrystart", 0)
        return self._process_view(_wrap_array(events, paths, context), context, position=position)

    def process_chunk(self, events: EventView, sample: Sample) -> tuple[ProcessorOutput, ChunkTables]:
        """Call `process` on a chunk of the command, whose sample and branch mapping are already known.

        Building NanoEvents has a cost for each chunk, so they are built only if `process` is overridden.

        Returns:
            The chunk's output, and its tables.

        Raises:
            UserError: An override of `process` did not return the result of one call of `super().process`.
        """
        context = _ChunkContext(sample, events.branch_mapping, events.metadata)
        # Threads of one worker share this processor, so the context is set on a shallow copy.
        processor = copy.copy(self)
        processor._chunk_context = context
        if type(self).process is ChannelProcessor.process:
            outputs = processor.process(events)
        elif len(events) == 0:
            # An empty file may lack the branches that a schema needs.
            outputs = ChannelProcessor.process(processor, events)
        else:
            outputs = processor.process(events.nano_events)
        dataset = events.metadata["dataset"]
        is_single_result = len(context.results) == 1 and isinstance(outputs, Mapping) and list(outputs) == [dataset]
        if not (is_single_result and outputs[dataset] is context.results[0][0]):
            raise UserError(
                f"{type(self).__name__}.process must call super().process once and return its result unchanged, "
                "because the command resumes from the event tables. Filter or modify the events before that call."
            )
        return context.results[0]

    def postprocess(self, accumulator: dict[str, ProcessorOutput]) -> dict[str, ProcessorOutput]:
        """Return the merged `{dataset: ProcessorOutput}` unchanged, after the checks that need whole datasets.

        Raises:
            UserError: An event occurs twice, or most objects are outside a correction's range.
        """
        duplicates.check_duplicates(output.event_index for output in accumulator.values())
        for dataset, output in accumulator.items():
            counts.check_coverage(dataset, output.cutflow.diagnostic_counts)
        return accumulator

    def _build_context(self, events: Any, paths: Mapping[str, FieldPath]) -> _ChunkContext:
        """Derive the sample and the branch mapping from coffea's metadata and the available branches."""
        metadata = dict(events.metadata or {})
        metadata.setdefault("dataset", "input")
        metadata.setdefault("filename", f"dataset '{metadata['dataset']}'")
        sample = Sample.from_chunk_metadata(metadata, self.settings, default_is_mc=formats.is_simulation(paths))
        branch_mapping = self.channel.resolve_branches(self.settings, sample, metadata["filename"], paths)
        titles = {
            name: get_list_title(events, paths[source.branches[0]])
            for name, source in branch_mapping.sources.items()
            if name in theory.TITLED_FIELDS
        }
        return _ChunkContext(sample, replace(branch_mapping, titles=titles), metadata)

    def _build_task_graph(self, events: Any, paths: Mapping[str, FieldPath], context: _ChunkContext) -> Any:
        """Return the `Delayed` output of the dask-awkward `events`."""
        import dask
        from coffea.processor import accumulate
        from dask.blockwise import BlockIndex

        from processors.dask_graph import map_projected_partitions

        if missing_branches := [name for name in self.extra_branches if name not in paths]:
            raise UserError(
                f"{context.metadata['filename']} has no branch {', '.join(missing_branches)}, "
                f"which {type(self).__name__}.extra_branches lists."
            )
        branches = context.branch_mapping.branches | list_plugin_branches(self.settings, paths)
        used_paths = {name: paths[name] for name in (*sorted(branches), *self.extra_branches)}
        outputs = map_projected_partitions(
            partial(self._process_partition, paths=used_paths, context=context),
            events,
            BlockIndex((events.npartitions,)),
            paths=list(used_paths.values()),
        )
        return dask.delayed(self.postprocess)(dask.delayed(accumulate)(outputs))

    def _process_partition(
        self, partition: Any, block_index: tuple[int], *, paths: Mapping[str, FieldPath], context: _ChunkContext
    ) -> dict[str, ProcessorOutput]:
        return self._process_view(_wrap_array(partition, paths, context), context, position=block_index[0])

    def _process_view(
        self, events: EventView, context: _ChunkContext, *, position: int = 0
    ) -> dict[str, ProcessorOutput]:
        """Process one chunk. `position` is its first entry or its partition's index, by which its tables sort."""
        dataset = context.metadata["dataset"]
        chunk_tables = self.build_tables(events, context.sample)
        if self.tables is not None:
            _write_tables(OutputDirectory(str(self.tables)), chunk_tables, events, position)
        output = self.build_output(chunk_tables, context.sample, dataset=dataset, filename=context.metadata["filename"])
        if context is self._chunk_context:
            context.results.append((output, chunk_tables))
        return {dataset: output}


def _write_tables(directory: OutputDirectory, chunk_tables: ChunkTables, events: EventView, position: int) -> None:
    """Write the tables of one chunk as `<kind>/<dataset>/<file UUID>-<position>-<digest>.parquet`."""
    # Metadata can be absent, or equal for different events, so the name includes a digest of the events.
    digest = hashlib.sha256(duplicates.compute_keys(events, with_kinematics=True).tobytes()).hexdigest()[:16]
    name = f"{events.metadata.get('fileuuid') or 'chunk'}-{position:010d}-{digest}.parquet"
    for kind in chunk_tables.kinds:
        directory.write(
            f"{kind}/{to_directory_name(events.metadata['dataset'])}/{name}", chunk_tables.encode_table(kind)
        )
