"""The parameters with which one dataset's events are selected, corrected and weighted."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from configs import documents
from configs.errors import UserError
from configs.metadata import CPMetadata, DatasetMetadata, IdEncoding
from configs.settings import Settings
from processors.corrections.optional_files import find_omitted_corrections
from processors.events import formats
from processors.samples.generator_measurement import GeneratorMeasurement
from reco.arrays import Floats
from reco.theory import couplings, morphing

FEMTOBARNS_PER_PICOBARN = 1000.0

# The arrays that the b-tag correction measured on a dataset: a normalisation for each variation key, or `efficiency`.
# It is a plain mapping because it is part of the metadata of coffea's fileset.
BTagMeasurement = Mapping[str, Sequence[float]]


class ResolvedMetadata(DatasetMetadata):
    """A dataset's metadata, with the values that only its files or the whole dataset list determine.

    Attributes:
        process_angles: The angles α, in degrees, at which the samples of this signal process and era were generated.
        has_truth: Whether any file of this signal has the generator record.
        zero_is_gluon: Whether the files store an incoming gluon as 0.
        b_tagging: The result of the b-tag measurement.
        tau_id_encodings: The tau ID encoding by file location, if the files differ in it.
        generator_measurement: The result of the measurement that the theory corrections need.
    """

    process_angles: list[float] | None = None
    has_truth: bool | None = None
    zero_is_gluon: bool | None = None
    b_tagging: dict[str, list[float]] | None = None
    tau_id_encodings: dict[str, IdEncoding] | None = None
    generator_measurement: GeneratorMeasurement | None = None


@dataclass(frozen=True)
class Sample:
    """Everything that a processor needs to know about the dataset of a chunk.

    Attributes:
        corrected: Whether corrections, triggers and MET filters are applied.
        scale: The factor from generator weights to expected events.
        terms: The matrix from a signal event's rates, as generated and then at each of `cp.angles` or `cp.points`,
            to its weights for the first three or all six of `couplings.TERMS`. With the matrix element, which gives
            those weights directly, it is the identity.
        period: The run period of collision data.
        stream: The primary dataset of collision data.
        streams: All primary datasets whose triggers are used, in order of priority.
        omitted_corrections: The era's optional corrections whose files the launching machine lacks.
        flavour: The flavour of the extra jets, if a tt̄ sample is restricted to one.
        b_tagging: The result of the b-tag measurement on this dataset.
        zero_is_gluon: Whether the files store an incoming gluon as 0.
        has_truth: Whether any file of the dataset has the generator record.
        tau_id_encoding: The encoding in the file that is being read, if it is known in advance.
        may_be_ttbar: Whether it is a simulated background that is not known to need no top-pT reweighting.
        top_pt_mean: The mean top-pT weight, if the dataset was measured to be tt̄.
        pdf_direction: The direction of the variation `pdf` in the space of PDF members, if it was measured.
    """

    is_mc: bool
    era: str = "samples"
    corrected: bool = True
    scale: float = 1.0
    cp: CPMetadata | None = None
    terms: tuple[tuple[float, ...], ...] = ()
    period: str | None = None
    stream: str | None = None
    streams: tuple[str, ...] = ()
    omitted_corrections: tuple[str, ...] = ()
    flavour: str | None = None
    b_tagging: BTagMeasurement | None = None
    process: str | None = None
    zero_is_gluon: bool = False
    has_truth: bool = False
    tau_id_encoding: IdEncoding | None = None
    may_be_ttbar: bool = False
    top_pt_mean: float | None = None
    pdf_direction: tuple[float, ...] | None = None

    @property
    def known_terms(self) -> list[str]:
        """The coupling terms that the sample's weights determine."""
        return [term for term, row in zip(couplings.TERMS, self.terms, strict=False) if not np.isnan(row).any()]

    def get_coupling_fields(self, available: Collection[str]) -> dict[str, str | None]:
        """Return the fields that the coupling weights are computed from, each with a remedy for its absence or None."""
        if self.cp and self.cp.matrix_element:
            remedy = "give 'cp' a reweighting branch, since the matrix element needs the generator's record"
            return dict.fromkeys(formats.list_hard_process_fields(available), remedy)
        if self.cp and self.cp.weights:
            return {self.cp.weights: None}
        return {}

    @classmethod
    def from_unresolved_metadata(cls, metadata: DatasetMetadata, settings: Settings, *, default_is_mc: bool) -> Sample:
        """Return the sample without normalisation or coupling terms, which need all of the dataset's files.

        `default_is_mc` applies if `metadata` has no `isMC`.
        """
        is_mc = default_is_mc if metadata.isMC is None else metadata.isMC
        era = settings.resolve_era_name(metadata.year)
        streams: tuple[str, ...] = ()
        if not metadata.uncorrected:
            streams = _resolve_streams(metadata.streams, era, settings)
        omitted_corrections = metadata.omitted_corrections
        if omitted_corrections is None:
            omitted_corrections = () if metadata.uncorrected else find_omitted_corrections(settings, era)
        stream = None
        if streams and not is_mc:
            stream = resolve_stream(metadata.primaryDataset, era, settings)
        return cls(
            is_mc=is_mc,
            era=era,
            corrected=not metadata.uncorrected,
            process=metadata.process,
            cp=metadata.cp,
            period=None if is_mc else metadata.era,
            stream=stream,
            streams=streams,
            omitted_corrections=omitted_corrections,
            flavour=metadata.tt_flavour,
            tau_id_encoding=metadata.tau_id_encoding,
            may_be_ttbar=is_mc and metadata.cp is None and metadata.top_pt is not False,
        )

    @classmethod
    def from_resolved_metadata(
        cls, dataset_name: str, metadata: ResolvedMetadata, settings: Settings, *, default_is_mc: bool
    ) -> Sample:
        """Return the sample with its normalisation and coupling terms.

        Raises:
            UserError: If simulation has a cross section, but no numeric `sum_of_weights`.
        """
        sample = replace(
            cls.from_unresolved_metadata(metadata, settings, default_is_mc=default_is_mc),
            b_tagging=metadata.b_tagging,
            has_truth=bool(metadata.has_truth),
        )
        if measurement := metadata.generator_measurement:
            sample = replace(
                sample,
                may_be_ttbar=measurement.top_pt_mean is not None,
                top_pt_mean=measurement.top_pt_mean,
                pdf_direction=measurement.pdf_direction,
            )
        if sample.is_mc and metadata.scaled_xsec is not None:
            if not isinstance(metadata.sum_of_weights, float):
                raise UserError(
                    f"dataset '{dataset_name}': sum_of_weights must be a number here, not {metadata.sum_of_weights!r}. "
                    "`workflow.fileset` computes it."
                )
            expected_yield = metadata.scaled_xsec * FEMTOBARNS_PER_PICOBARN * settings.get_luminosity(sample.era)
            sample = replace(sample, scale=expected_yield / metadata.sum_of_weights)
        if metadata.cp is None:
            return sample
        terms = _compute_term_matrix(metadata.cp, metadata.process_angles or [metadata.cp.angle])
        return replace(sample, terms=tuple(map(tuple, terms.tolist())), zero_is_gluon=bool(metadata.zero_is_gluon))

    @classmethod
    def from_chunk_metadata(
        cls, chunk_metadata: Mapping[str, Any], settings: Settings, *, default_is_mc: bool
    ) -> Sample:
        """Return the sample of a chunk from coffea's `events.metadata`.

        Args:
            chunk_metadata: The dataset's metadata in the fileset, with coffea's keys `dataset` and `filename`.
            settings: The analysis settings.
            default_is_mc: Whether the events are simulated, if the metadata has no `isMC`.

        Raises:
            UserError: If the metadata is invalid, or lacks a value that `workflow.fileset` computes.
        """
        dataset_name = str(chunk_metadata.get("dataset"))
        metadata = documents.validate_document(ResolvedMetadata, dict(chunk_metadata), f"dataset '{dataset_name}'")
        sample = cls.from_resolved_metadata(dataset_name, metadata, settings, default_is_mc=default_is_mc)
        encodings = metadata.tau_id_encodings or {}
        if encoding := encodings.get(str(chunk_metadata.get("filename")).strip()):
            return replace(sample, tau_id_encoding=encoding)
        return sample


def _resolve_streams(names: Sequence[str] | None, era: str, settings: Settings) -> tuple[str, ...]:
    """Return the streams `names`, or all of the channel's for None. Raise UserError if the channel lacks one."""
    streams = settings.get_era(era).streams
    if unknown_names := [name for name in names or () if name not in streams]:
        raise UserError(
            f"the metadata's 'streams' lists {', '.join(unknown_names)}, which the {settings.channel} channel does not "
            f"use in {era}. Remove that key, or build the fileset for this channel."
        )
    return tuple(streams if names is None else names)


def resolve_stream(primary_dataset: str | None, era: str, settings: Settings) -> str:
    """Return the channel's stream in `era` that has the name or alias `primary_dataset`, or raise UserError."""
    channel_era = settings.get_era(era)
    for name, stream in channel_era.streams.items():
        if primary_dataset in (name, *stream.aliases):
            return name
    raise UserError(
        f"collision data of {era} needs 'primaryDataset' in its metadata, and {primary_dataset!r} is none of "
        f"{', '.join(channel_era.streams)}. To use another stream, add it under eras.{era}.{channel_era.streams_key}."
    )


def _compute_term_matrix(cp: CPMetadata, generated_angles: Sequence[float]) -> Floats:
    """Return the matrix `Sample.terms`, of shape (terms, rates). `generated_angles` are those of the whole process."""
    if cp.matrix_element:
        return np.eye(len(couplings.TTH_TERMS))
    if cp.points:
        return _compute_terms_from_points(cp)
    if cp.weights is not None:
        return _compute_terms_from_angles(cp)
    angles = [couplings.to_canonical_angle(angle) for angle in generated_angles]
    column = angles.index(couplings.to_canonical_angle(cp.angle))
    return couplings.compute_morphing_matrix(angles)[:, [column]]


def _compute_terms_from_points(cp: CPMetadata) -> Floats:
    """Return the term matrix of a sample with reweighting factors at the couplings `cp.points`."""
    points = (cp.generated_at, *cp.points)
    is_used = [point is not None for point in points]
    terms = np.zeros((len(couplings.TERMS), len(points)))
    terms[:, is_used] = morphing.compute_morphing_matrix([point for point in points if point])
    return terms


def _compute_terms_from_angles(cp: CPMetadata) -> Floats:
    """Return the term matrix of a sample with reweighting factors at the angles `cp.angles`."""
    angles = [None if angle is None else couplings.to_canonical_angle(angle) for angle in (cp.angle, *cp.angles)]
    if set(couplings.POSITIVE_ANGLES) <= set(angles):
        # The factors are exact, so these three angles are sufficient.
        columns = [angles.index(angle) for angle in couplings.POSITIVE_ANGLES]
    else:
        columns = [index for index, angle in enumerate(angles) if angle is not None]
    terms = np.zeros((len(couplings.TTH_TERMS), len(angles)))
    terms[:, columns] = couplings.compute_morphing_matrix([angles[column] or 0.0 for column in columns])
    return terms
