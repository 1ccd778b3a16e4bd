"""The whole `train` stage: the presets against longer AdamW schedules on one core, and a GPU against all cores."""

import json
import shutil
import time

import torch

from benchmarks import inputs
from benchmarks.measure import measure_command, run_in_process

CHANNELS = ("dilepton", "diphoton")
_ADAMW = "optimiser: adamw, schedule: cosine, batch: 256, min_batches: 1"
# The schedules whose quality the presets must reach.
REFERENCE_SCHEDULES = (
    f"networks.mlp={{{_ADAMW}, epochs: 16, learning_rate: 0.003, weight_decay: 0.3}}",
    f"networks.gcn={{{_ADAMW}, epochs: 16, learning_rate: 0.003, weight_decay: 0.3}}",
    f"networks.optimal={{{_ADAMW}, epochs: 16, learning_rate: 0.005, weight_decay: 0.5}}",
    f"networks.unfolded={{{_ADAMW}, epochs: 36, learning_rate: 0.006, weight_decay: 0.5, affine: false, gated: false}}",
)


def _describe_quality(output, channel) -> str:
    document = json.loads((output / channel / "training.json").read_text())
    figures = []
    for name, entry in document.items():
        if isinstance(entry, dict) and "auc" in entry:
            figures.append(f"{name} AUC {entry['auc']:.4f} ± {entry['auc_error']:.4f}")
        elif isinstance(entry, dict):
            figures.append(f"{name} ln L {entry['log_likelihood']:.2f}")
    return ", ".join(figures)


def benchmark_training(directory):
    """Time `train` in CPU time on one core, with the presets and the reference schedules. It takes 20 minutes."""
    for channel in CHANNELS:
        options = ("--channel", channel, "--datasets", inputs.SAMPLES / f"{channel}.json", "--output", directory)
        run_in_process("process", *options)
        for label, assignments in (("presets", ()), ("reference", REFERENCE_SCHEDULES)):
            start = time.process_time()
            run_in_process("train", *options, "--set", "training={processes: 1, device: cpu}", *assignments)
            seconds = time.process_time() - start
            print(f"{channel}, {label}: {seconds:.0f} s; {_describe_quality(directory, channel)}", flush=True)


def benchmark_gpu(directory):
    """Time the command `train` with each `training.device`, on the full samples and on the example."""
    if not torch.cuda.is_available():
        print("there is no CUDA GPU")
        return
    for channel in CHANNELS:
        for label, datasets in (("samples", ("--datasets", inputs.SAMPLES / f"{channel}.json")), ("example", ())):
            options = ("--channel", channel, *datasets, "--output", directory / "output")
            for device in ("cpu", "cuda", "auto"):
                run_in_process("process", *options)
                usage = measure_command("train", *options, "--set", f"training.device={device}")
                quality = _describe_quality(directory / "output", channel)
                print(f"{channel}, {label}, {device}: {usage.seconds:.1f} s; {quality}", flush=True)
                shutil.rmtree(directory / "output")
