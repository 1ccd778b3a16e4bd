"""Choose the torch device, and the processes, on which networks are trained and applied."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cache, partial

import torch

from configs.errors import UserError
from configs.networks import TrainingSettings
from tthcp import executors

# With fewer forward passes of one event through one network, starting processes costs more time than it saves.
MIN_PARALLEL_WORK = 600_000
# With fewer for one model, initialising CUDA and capturing the graphs are estimated to cost more than the GPU saves.
MIN_GPU_WORK = 600_000


def select_device(training: TrainingSettings) -> torch.device:
    """Return the device that applies the networks, or raise UserError if torch can't allocate on it.

    `auto` gives the CPU: scoring is mostly numpy's work on the inputs, which all cores share and a GPU can't take.
    """
    name = "cpu" if training.device == "auto" else training.device
    device = torch.device(name)
    try:
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise UserError(f"training.device: torch can't use {device} ({cause}). Set it to auto or cpu.") from error
    return device


def select_training_device(training: TrainingSettings, *, is_batched: bool, forward_passes: float) -> torch.device:
    """Return the device that trains one model. `auto` gives a CUDA GPU only where it is faster than the CPU.

    Args:
        training: The settings that name the device.
        is_batched: Whether a GPU can run the model's networks as one, in a CUDA graph.
        forward_passes: The work of all its networks, in passes of one event through one network.
    """
    if training.device == "auto" and is_batched and forward_passes >= MIN_GPU_WORK and torch.cuda.is_available():
        return torch.device("cuda")
    return select_device(training)


@cache
def uses_bfloat16(precision: str, device: torch.device) -> bool:
    """Return whether the option `precision` selects bfloat16 on `device`. `auto` requires hardware support."""
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def _call_with_torch_version[Item, Result](function: Callable[[Item], Result], expected: str, item: Item) -> Result:
    """Return `function(item)`, or raise ImportError if this process has another release of torch than `expected`."""
    if _get_torch_release() != expected:
        raise ImportError(f"{sys.executable} has {torch.__version__} for torch, and the driver has {expected}")
    return function(item)


def _get_torch_release() -> str:
    return torch.__version__.partition("+")[0]


class _TorchCluster(executors.Executor):
    """A cluster whose workers must have the driver's release of torch."""

    def __init__(self, cluster: executors.Executor) -> None:
        self._cluster = cluster

    def map_items[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], on_item_done: executors.ProgressCallback
    ) -> Iterator[Result]:
        if items:  # otherwise no job is submitted
            checked_function = partial(_call_with_torch_version, function, _get_torch_release())
            yield from self._cluster.map_items(checked_function, items, on_item_done)


def open_executor(
    training: TrainingSettings, cluster: executors.Executor | None, *, task_count: int, forward_passes: float
) -> closing[executors.Executor]:
    """Return a context manager that gives the executor for networks, and stops the processes that it started.

    Args:
        training: The settings that limit the processes and choose the device. A GPU is used by one process.
        cluster: The workers to use, which stay running, or None for this machine.
        task_count: The number of tasks that could run in parallel.
        forward_passes: The work of all tasks, in passes of one event through one network.
    """
    if cluster is not None:
        return closing(_TorchCluster(cluster))
    process_count = min(training.processes or executors.get_core_count(), task_count)
    if process_count < 2 or forward_passes < MIN_PARALLEL_WORK or select_device(training).type != "cpu":
        return closing(executors.Executor())
    return closing(executors.FuturesExecutor(process_count, wait_on_close=False))
