"""The record that a skim file holds of its conditions, its input files and the events that it dropped."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache

from pydantic import TypeAdapter

from configs.errors import UserError
from processors.samples.dataset import InputFile
from processors.samples.file_metadata import FileMetadata, RunsTotals
from processors.samples.generator_measurement import GeneratorMeasurement
from processors.skims.conditions import SkimConditions
from tthcp.storage.chunk_metadata import Cutflow
from tthcp.storage.json_format import encode_json, parse_json

# A tree with one entry, whose branch holds the bytes of the record's JSON. `hadd` gives one entry for each input.
RECORD_TREE = "TthcpSkim"
RECORD_BRANCH = "record"


@dataclass(frozen=True)
class SkimSource:
    """An input file of a skim. The attributes not listed here are those of its `FileMetadata`.

    Attributes:
        kept_count: The number of its events that the skim holds.
        measured_counts: The number of kept events in each of its leading steps of the b-tag measurement. No cut on jets
            was applied to these steps.
    """

    location: str
    tree_path: str
    uuid: str
    change_token: str
    content_digest: str
    entry_count: int
    runs: RunsTotals
    stored_weight_sum: float | None
    kept_count: int
    measured_counts: tuple[int, ...]


@dataclass(frozen=True)
class SkimRecord:
    """What an analysis needs to give the same results from a skim file as from its input files.

    Attributes:
        sources: The input files, in the order of their events.
        skipped_files: The reason why each unreadable input file was left out, by its location.
        dropped_branches: The branches of the input files that the skim lacks.
        dropped_events: The number of dropped events, the sum of their generator weights and that of the squares.
        dropped_cutflows: The cutflow of the dropped events at a scale of 1, by the key of the settings that gave it.
        generator_measurement: The measurement on the whole dataset's first events, if it has theory corrections.
    """

    conditions: SkimConditions
    sources: tuple[SkimSource, ...]
    skipped_files: Mapping[str, str]
    dropped_branches: tuple[str, ...]
    dropped_events: tuple[int, float, float]
    dropped_cutflows: Mapping[str, Cutflow]
    generator_measurement: GeneratorMeasurement | None = None

    def encode(self) -> bytes:
        """Return the record as JSON."""
        return encode_json(_get_adapter().dump_python(self, mode="json"), indent=None)


@cache
def _get_adapter() -> TypeAdapter[SkimRecord]:
    return TypeAdapter(SkimRecord)


@lru_cache(maxsize=256)
def decode_record(text: str, location: str) -> SkimRecord:
    """Parse the record `text` of the file at `location`, or raise UserError if it is damaged or too new."""
    document = parse_json(text.encode(), location)
    try:
        return _get_adapter().validate_python(document)
    except ValueError:
        raise UserError(f"{location}: its tree {RECORD_TREE} is damaged. Run `tthcp skim` again.") from None


def iter_source_files(files: Iterable[FileMetadata]) -> Iterator[FileMetadata]:
    """Yield `files`, with each skim replaced by the files that it was made from."""
    for file in files:
        if not file.skims:
            yield file
        for source in (source for record in file.skims for source in record.sources):
            yield replace(
                file,
                file=InputFile(f"{source.location} (skimmed into {file.file.location})"),
                tree_path=source.tree_path,
                uuid=source.uuid,
                change_token=source.change_token,
                content_digest=source.content_digest,
                entry_count=source.entry_count,
                runs=source.runs,
                stored_weight_sum=source.stored_weight_sum,
                skims=(),
            )
