"""What every stage is given: one channel's inputs, settings, workers and output directory."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from configs.settings import Settings
from inference.results import TrainingResult, UnfoldingResult
from processors.channels import Channel
from processors.samples.dataset import Dataset
from stats.fit_results import FitResult
from tthcp.executors import Executor
from tthcp.storage.event_store import EventStore
from workflow.inputs.das_files import DasResolver
from workflow.inputs.input_cache import InputCache
from workflow.outputs.channel_outputs import ChannelOutputs


@dataclass(frozen=True)
class Run:
    """One channel's part of a command.

    Without a `chunksize`, each dataset gets its own. With `lazy`, the chunks are processed as a dask-awkward graph.
    """

    channel: Channel
    settings: Settings
    datasets: Sequence[Dataset]
    outputs: ChannelOutputs
    executor: Executor
    chunksize: int | None
    lazy: bool = False
    input_cache: InputCache = field(default_factory=InputCache)
    das_resolver: DasResolver = field(default_factory=DasResolver)


@dataclass
class Results:
    """The results of the stages that have run so far."""

    store: EventStore
    training: TrainingResult | None = None
    unfolding: UnfoldingResult | None = None
    fit: FitResult | None = None

    @property
    def trained_names(self) -> list[str]:
        """The names of the models in `training`."""
        return [] if self.training is None else list(self.training.models)
