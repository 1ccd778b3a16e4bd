"""Detect a file's format, and map the fields that the analysis uses to the file's branches.

Selections are written on fields such as `Jet_btag`. A `BranchMapping` says how to compute each from one file.
"""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from configs.delphes import DelphesSettings
from configs.documents import suggest_name
from configs.eras import Era
from configs.errors import UserError
from configs.metadata import IdEncoding
from processors.events import encodings
from processors.events.format_sources import (
    ID_PASSES_ALL,
    KINEMATIC_FIELDS,
    NANOAOD_SOURCES,
    FieldSource,
    SourceTable,
    build_delphes_sources,
    build_met_sources,
    list_sources,
)
from processors.events.opt_outs import OptOut, RequiredFields, format_set_option, merge_opt_outs
from reco.arrays import Floats

# The number of jets from which a tagger without a positive score is rejected. A score of 0 is a possible one.
_MIN_JETS_WITH_ZERO_SCORES = 100
_MIN_JETS_WITHOUT_ZERO_SCORES = 5
_DELPHES_B_TAG_SUFFIXES = (".BTag", ".BTagAlgo", ".BTagPhys")


@dataclass(frozen=True)
class BranchMapping:
    """The source of each field in one file, whose `format` is "NanoAOD" or "Delphes".

    `titles` has the branch's title of each field whose layout is stated there.
    """

    format: str
    sources: Mapping[str, FieldSource]
    titles: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def branches(self) -> frozenset[str]:
        """The branches that must be read."""
        return frozenset(branch for source in self.sources.values() for branch in source.branches)


def detect_format(available: Collection[str]) -> str:
    """Return the format, "NanoAOD" or "Delphes", of a file with the branches `available`."""
    return "Delphes" if "Event.Number" in available or "Jet.PT" in available else "NanoAOD"


def is_simulation(available: Collection[str]) -> bool:
    """Return whether a file with the branches `available` is simulation."""
    return detect_format(available) == "Delphes" or any(
        name.startswith(("genWeight", "GenPart_")) for name in available
    )


def has_truth(available: Collection[str]) -> bool:
    """Return whether a file with the branches `available` has the generator's particle record."""
    return "GenPart_pdgId" in available or "Particle.PID" in available


def list_hard_process_fields(available: Collection[str]) -> list[str]:
    """Return the fields of the generator record, or else of the Les Houches record, and of the incoming partons."""
    if "LHEPart_pdgId" in available and not has_truth(available):
        fields = [f"LHEPart_{field}" for field in (*KINEMATIC_FIELDS, "pdgId")]
    else:
        fields = [f"GenPart_{field}" for field in (*KINEMATIC_FIELDS, "pdgId", "mother")]
        if "GenPart_status" in available or "Particle.Status" in available:
            fields.append("GenPart_status")
    if "Generator_id1" in available or "Event.ID1" in available:
        fields += ["Generator_id1", "Generator_id2"]
    return fields


def check_overrides(overrides: Mapping[str, str]) -> None:
    """Raise UserError if the `branches` setting, `overrides`, names an unknown field."""
    for field in overrides:
        if field not in NANOAOD_SOURCES:
            raise UserError(f"branches: unknown field '{field}'; {suggest_name(field, NANOAOD_SOURCES)}")


def _extract_bit(bit: int, mask: Floats) -> Floats:
    return ((mask.astype(np.int64) >> bit) & 1).astype(np.float32)


def _decode_tau_tag(bit: int, mask: Floats) -> Floats:
    return np.where(_extract_bit(bit, mask), ID_PASSES_ALL, -1)


def decode_b_tag(branch: str, bit: int, values: Floats) -> Floats:
    """Return b-tag scores. A Delphes `BTag`, of any collection, is a bitmask, of which `bit` is read."""
    return _extract_bit(bit, values) if branch.endswith(_DELPHES_B_TAG_SUFFIXES) else values


def has_valid_scores(scores: Floats) -> bool:
    """Return whether a tagger's first `scores` can be valid. A tagger that was not run stores values <= 0."""
    min_jet_count = _MIN_JETS_WITH_ZERO_SCORES if (scores == 0).any() else _MIN_JETS_WITHOUT_ZERO_SCORES
    return len(scores) < min_jet_count or bool(((scores > 0) & (scores <= 1)).any())


def _add_decoder(
    field: str,
    source: FieldSource,
    *,
    file: str,
    available: Collection[str],
    delphes: DelphesSettings,
    tau_id_encoding: IdEncoding | None,
) -> FieldSource:
    """Return `source` with the conversion that its branch needs, whether it is the default or an override."""
    branch = source.branches[0]
    if field == "Jet_btag":
        return FieldSource(source.branches, partial(decode_b_tag, branch, delphes.b_tag_bit))
    if field == "Photon_id" and branch.startswith("Photon_cutBased") and branch.endswith("Bitmap"):
        return FieldSource(source.branches, partial(encodings.decode_bitmask, 0))
    if field != "Tau_id":
        return source
    if branch.endswith(".TauTag"):
        return FieldSource(source.branches, partial(_decode_tau_tag, delphes.tau_tag_bit))
    encoding = tau_id_encoding or encodings.infer_from_name(branch)
    if encoding == "bitmask":
        return FieldSource(source.branches, partial(encodings.decode_bitmask, encodings.get_level_offset(branch)))
    if encoding == "level":
        return source
    fallback = encodings.infer_from_version(available)
    return FieldSource(source.branches, partial(encodings.decode_tau_id, file, branch, fallback))


def _list_alternatives(field: str, source_table: SourceTable, overrides: Mapping[str, str]) -> list[FieldSource]:
    """Return the possible sources of `field`, in order of preference."""
    alternatives = source_table.get(field, list_sources(field))
    if field not in overrides:
        return alternatives
    # An override that names one of the default branches keeps that branch's conversion.
    matching = [source for source in alternatives if source.branches == (overrides[field],)]
    return matching or list_sources(overrides[field])


def _build_missing_branch_error(
    file: str,
    available: Collection[str],
    missing_branches: Mapping[str, str],
    required: RequiredFields,
    disabled_corrections: Sequence[str],
) -> UserError:
    """Return the error for `missing_branches`, which has the preferred branch of each missing field."""
    file_format = detect_format(available)
    remedies = ["Use another file"]
    first_field = next(iter(missing_branches))
    if len(missing_branches) == 1 and first_field in NANOAOD_SOURCES:
        remedies.append(f"name the branch that holds it with --set branches.{first_field}=NAME")
    if file_format == "Delphes":
        collections = sorted({branch.partition(".")[0] for branch in available if branch.endswith((".PT", ".MET"))})
        remedies.append(f"name its collections ({', '.join(collections)}) in the `delphes` settings")
    remedies += dict.fromkeys(remedy for field in missing_branches if isinstance(remedy := required[field], str))
    opt_outs = {field: remedy for field in missing_branches if isinstance(remedy := required[field], OptOut)}
    branch_names = ", ".join(dict.fromkeys(missing_branches.values()))
    message = f"{file} ({file_format}) has no branch {branch_names}. {'; or '.join(remedies)}"
    if not opt_outs:
        return UserError(f"{message}.")
    option = format_set_option(merge_opt_outs(list(opt_outs.values())), disabled_corrections)
    if len(opt_outs) == len(missing_branches):
        return UserError(f"{message}; or run without the cuts and corrections that need them: {option}")
    optional_names = ", ".join(dict.fromkeys(missing_branches[field] for field in opt_outs))
    return UserError(f"{message}. To run without {optional_names}, add: {option}")


def resolve_branches(
    file: str,
    available: Collection[str],
    required: RequiredFields,
    optional: Iterable[str],
    era: Era,
    overrides: Mapping[str, str],
    *,
    delphes: DelphesSettings | None = None,
    tau_id_encoding: IdEncoding | None = None,
    is_empty: bool = False,
    disabled_corrections: Sequence[str] = (),
) -> BranchMapping:
    """Map fields to the branches of one file. A field that no format defines is read from the branch of that name.

    Args:
        file: The file's name, for error messages.
        available: The file's branches.
        required: The required fields, each with advice on how to run without it, or None.
        optional: The fields that are mapped only if the file has them.
        era: The era, which chooses the MET collection and the b tagger.
        overrides: The branch to use for a field instead of the default.
        delphes: The collections and tag bits of Delphes files.
        tau_id_encoding: The encoding of the tau ID, if it is known.
        is_empty: Whether the file has no entries, in which case it need not have any branch.
        disabled_corrections: The value of `corrections.off`, which an error message extends.

    Returns:
        The source of each required field, and of each optional field that the file has.

    Raises:
        UserError: The file lacks a required field.
    """
    file_format = detect_format(available)
    delphes = delphes or DelphesSettings()
    if file_format == "Delphes":
        source_table = build_delphes_sources(delphes)
    else:
        tagger_sources = {"Jet_btag": list_sources(era.chosen_tagger.branch)}
        source_table = NANOAOD_SOURCES | build_met_sources(era.met) | tagger_sources
    sources = {}
    missing_branches = {}
    for field in (*required, *optional):
        alternatives = _list_alternatives(field, source_table, overrides)
        usable = [source for source in alternatives if all(branch in available for branch in source.branches)]
        if usable or (is_empty and field in required):
            sources[field] = _add_decoder(
                field,
                (usable or alternatives)[0],
                file=file,
                available=available,
                delphes=delphes,
                tau_id_encoding=tau_id_encoding,
            )
        elif field in required:
            missing_branches[field] = alternatives[0].branches[0]
    if missing_branches:
        raise _build_missing_branch_error(file, available, missing_branches, required, disabled_corrections)
    return BranchMapping(file_format, sources)
