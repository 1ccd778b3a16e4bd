"""Choose the branches that a skim keeps of each file."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache, partial

from configs.errors import UserError
from configs.settings import Settings
from processors.base import ChannelProcessor
from processors.events.objects import EventView
from processors.plugins.skimming import list_plugin_branches
from workflow.execution.chunks import build_event_view, try_read_chunk
from workflow.execution.nano_events import build_nano_events
from workflow.inputs.plan import Chunk

_TRACED_EVENT_COUNT = 2000

# Small branches that coffea's schema, the tt̄ stitching or a common change of the settings needs.
_COMMON_BRANCHES = (
    "run",
    "luminosityBlock",
    "event",
    "genTtbarId",
    "Pileup_nTrueInt",
    "PV_npvs",
    "PV_npvsGood",
    "Jet_jetId",
    "Jet_hadronFlavour",
    "Muon_looseId",
    "Muon_mediumId",
    "Muon_tightId",
)
# coffea's four-vectors, candidates and vertices need these fields of every collection.
_VECTOR_FIELDS = ("pt", "eta", "phi", "mass", "charge", "x", "y", "z")


@lru_cache(maxsize=1024)
def _match_pattern(pattern: str, available: frozenset[str]) -> frozenset[str]:
    return frozenset(name for name in available if fnmatchcase(name, pattern))


def check_patterns(settings: Settings, branch_sets: Iterable[frozenset[str]]) -> None:
    """Raise UserError if a pattern of `skim.keep` matches no branch of any input file."""
    available = frozenset[str]().union(*set(branch_sets))
    for pattern in settings.skim.keep:
        if available and not _match_pattern(pattern, available):
            matches = difflib.get_close_matches(pattern, available, n=1)
            hint = f"did you mean '{matches[0]}'?" if matches else "check its spelling."
            raise UserError(f"skim.keep: '{pattern}' matches no branch of any input file; {hint}")


def trace_branches(processor: ChannelProcessor, chunks: Sequence[Chunk]) -> frozenset[str]:
    """Return the branches that users' code reads from NanoEvents in the first events of each dataset."""
    if type(processor).__module__.startswith("processors.") and not processor.plugins.has_functions:
        return frozenset()
    transfers = processor.settings.transfers
    access_log: set[str] = set()
    for first_chunk in {chunk.dataset: chunk for chunk in reversed(chunks) if chunk.stop > chunk.start}.values():
        chunk = replace(first_chunk, stop=min(first_chunk.file_metadata.entry_count, _TRACED_EVENT_COUNT))
        arrays = try_read_chunk(processor.settings, chunk)
        if "failure" in arrays.attrs:
            continue
        metadata = build_event_view(chunk, arrays, transfers).metadata
        events = EventView(
            arrays.__getitem__,
            len(arrays),
            chunk.file_metadata.branch_mapping,
            metadata,
            load_nano_events=partial(build_nano_events, chunk, arrays, metadata, transfers, access_log=access_log),
        )
        processor.process_chunk(events, chunk.sample)
    return frozenset(access_log)


def select_branches(
    processor: ChannelProcessor, era_name: str, required: frozenset[str], available: frozenset[str]
) -> frozenset[str]:
    """Return the branches to keep of a file with the branches `available`, of which the analysis reads `required`."""
    settings = processor.settings
    era = settings.get_era(era_name)
    kept = {
        *required,
        *_COMMON_BRANCHES,
        *era.met_filters,
        *(tagger.branch for tagger in era.taggers.values()),
        *(path for stream in era.streams.values() for path in stream.triggers),
        *processor.extra_branches,
        *list_plugin_branches(settings, available),
        *(name for pattern in settings.skim.keep for name in _match_pattern(pattern, available)),
    }
    collections = {name.partition("_")[0] for name in kept & available}
    kept |= {f"{collection}_{field}" for collection in collections for field in _VECTOR_FIELDS}
    return available & kept
