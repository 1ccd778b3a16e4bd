"""The additive result that a processor returns for each dataset."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from configs.settings import MAIN_REGION, Settings
from processors.channel_description import Channel
from processors.derivation import ChunkTables
from processors.duplicates import EventIndex
from processors.histograms import NOMINAL_VARIATION, Histograms, fill_histograms
from processors.regions import build_region_rules
from processors.samples.sample import Sample
from tthcp.storage.chunk_metadata import Cutflow


@dataclass(frozen=True)
class ProcessorOutput:
    """The result of one or more chunks of a dataset. Results of the same dataset are merged with `+`.

    Attributes:
        cutflow: The signal region's nominal cutflow.
        histograms: The signal region's nominal `hist.Hist` of each observable.
        other_histograms: All other histograms, by region and variation. The nominal variation is "".
        event_index: The input of the check for duplicate events.
        shifts: The variations that are shifts of the objects. The others change only the weights.
        training_digest: The sum of the chunks' `ChunkTables.training_digest`.
    """

    cutflow: Cutflow
    histograms: Histograms
    other_histograms: Mapping[tuple[str, str], Histograms] = field(default_factory=dict)
    event_index: EventIndex | None = field(default=None, repr=False)
    shifts: tuple[str, ...] = ()
    training_digest: int = field(default=0, repr=False)

    def __add__(self, other: ProcessorOutput) -> ProcessorOutput:
        return ProcessorOutput(
            cutflow=self.cutflow + other.cutflow,
            histograms=self.histograms + other.histograms,
            other_histograms={
                key: histograms + other.other_histograms[key] for key, histograms in self.other_histograms.items()
            },
            event_index=self.event_index + other.event_index if self.event_index and other.event_index else None,
            shifts=self.shifts,
            training_digest=self.training_digest + other.training_digest,
        )


def build_output(
    channel: Channel, settings: Settings, chunk_tables: ChunkTables, sample: Sample, *, dataset: str, filename: str
) -> ProcessorOutput:
    """Fill the histograms of one chunk of the file `filename` from its tables."""
    observables = channel.add_user_observables(settings).observables
    histograms = fill_histograms(
        chunk_tables,
        region_names=settings.analysis.list_region_names(),
        region_rules=build_region_rules(settings),
        observables=list(observables.values()),
        varied_observables=[observables[name] for name in dict.fromkeys(channel.list_varied_observables(settings))],
        bin_count=settings.bins,
    )
    return ProcessorOutput(
        cutflow=chunk_tables.cutflow,
        histograms=histograms.pop((MAIN_REGION, NOMINAL_VARIATION)),
        other_histograms=histograms,
        event_index=EventIndex.from_chunk(chunk_tables.records, sample, dataset=dataset, filename=filename),
        shifts=chunk_tables.shifts,
        training_digest=chunk_tables.training_digest,
    )
