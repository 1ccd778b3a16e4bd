"""python -m benchmarks.combine OUTPUT: run each datacard's commands, and compare Combine's scan with tthcp's.

`combine` and `text2workspace.py` must be on the PATH.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import uproot

from processors.channels import CHANNELS
from stats import combine
from stats.fitting import Fitter
from stats.likelihood import Likelihood
from stats.model import Model
from tthcp.storage.directory import OutputDirectory
from workflow.outputs.channel_outputs import ChannelOutputs
from workflow.outputs.records import COMBINED
from workflow.stages import fit_stage


def run_combine_scan(model: Model, data, kappa):
    """Return Combine's angles and q. Combine generates Asimov data if `data` is None, and profiles κ if `kappa` is."""
    exported = combine.prepare(model)
    counts = model.compute_total_yields() if data is None else data
    datacard = combine.datacard(exported, counts)
    commands = "\n".join(line[1:] for line in datacard.splitlines() if line.startswith("#  "))
    if data is not None:
        commands = commands.replace(" -t -1", "")
    if kappa is None:
        commands = commands.replace("r,kappa", "r")
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "datacard.txt").write_text(datacard)
        Path(directory, combine.SHAPES_FILE).write_bytes(combine.shapes_file(exported, counts))
        subprocess.run(["bash", "-ec", commands], cwd=directory, check=True, stdout=subprocess.DEVNULL)
        with uproot.open(next(Path(directory).glob("higgsCombine*.root"))) as file:
            alpha, delta_nll = file["limit"].arrays(["alpha", "deltaNLL"], library="np", how=tuple)
    return alpha.astype(float), 2 * (delta_nll - delta_nll.min())


def compute_max_difference(model: Model, data, kappa):
    """Return the largest difference between Combine's q and tthcp's, where q < 9."""
    alpha, combine_q = run_combine_scan(model, data, kappa)
    deviance = Fitter(Likelihood(model, data), kappa).fit_at_angles(alpha).deviance
    tthcp_q = deviance - deviance.min()
    return np.abs(combine_q - tthcp_q)[tthcp_q < 9].max()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    directory = OutputDirectory(parser.parse_args().output)
    print("Largest difference in q, where q < 9, with κ = 1 and with κ profiled:")
    for name in (*CHANNELS, COMBINED):
        if not directory.exists(f"{name}/{fit_stage.MODEL_FILE}"):
            continue
        model = fit_stage.load_measurement(ChannelOutputs(directory, name)).model
        toy = np.random.default_rng(0).poisson(model.compute_total_yields(1.0, 50.0)).astype(float)
        for label, data in (("Asimov data", None), ("a toy at 50°", toy)):
            differences = ", ".join(f"{compute_max_difference(model, data, kappa):.5f}" for kappa in (1.0, None))
            print(f"  {name}, {label}: {differences}")


if __name__ == "__main__":
    main()
