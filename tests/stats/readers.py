"""Readers of pyhf workspaces and Combine datacards into tthcp's model, written from those formats' manuals."""

import io
import math
import re
from collections import defaultdict

import numpy as np
import uproot

from stats import combine, export, workspace
from stats.likelihood import Likelihood
from stats.model import Model
from stats.row_factors import NUISANCES
from stats.templates import Template, concatenate_channels

_GAUSSIAN_COUNT = 1e8  # a Poisson count this large is Gaussian


def _build_template(values, variances=None, shifts=None) -> Template:
    values = np.array([values], float)
    variances = np.zeros_like(values) if variances is None else np.array([variances], float)
    shifts = {name: np.array(shift)[:, None] for name, shift in (shifts or {}).items()}
    return Template(values, variances[None], shifts=shifts)


class _WorkspaceReader:
    """Reads each bin as a channel. A constrained factor becomes a free one, with a further bin that measures it."""

    def __init__(self, document):
        self.parameters = {entry["name"]: entry for entry in document["measurements"][0]["config"]["parameters"]}
        self.bins = []
        self.counts = []
        self.rates = defaultdict(dict)
        self.free_factors = defaultdict(list)
        self.constraints = {}  # by factor, its relative uncertainty and its modifier's type

    def add_bin(self, channel, index, count):
        bin_templates = {}
        shared_sums = defaultdict(lambda: np.zeros(2))  # the variance and the yield of each per-bin factor's samples
        for sample in channel["samples"]:
            process = f"{channel['name']} {index} {sample['name']}"
            value = sample["data"][index]
            shifts = {}
            for modifier in sample["modifiers"]:
                name = modifier["name"]
                data = modifier["data"]
                match modifier["type"]:
                    case "normsys":
                        self.rates[name][process] = data["hi"], data["lo"]
                    case "histosys":
                        shifts[name] = [[data[side][index] - value] for side in ("hi_data", "lo_data")]
                    case "staterror" | "shapesys" as kind:
                        self.free_factors[f"{name} {index}"].append(process)
                        shared_sums[f"{name} {index}", kind] += data[index] ** 2, value
                    case "lumi":
                        self.free_factors[name].append(process)
                        self.constraints[name] = self.parameters[name]["sigmas"][0], "lumi"
                    case _:
                        self.free_factors[name].append(process)
            bin_templates[process] = _build_template([value], shifts=shifts)
        for (name, kind), (variance, total) in shared_sums.items():
            self.constraints[name] = variance**0.5 / total, kind
        self.bins.append(bin_templates)
        self.counts.append(count)

    def add_auxiliary_bins(self):
        for name, (uncertainty, kind) in self.constraints.items():
            total = uncertainty**-2 if kind == "shapesys" else _GAUSSIAN_COUNT
            slope = total**0.5 / uncertainty
            self.bins.append(
                {f"{name} slope": _build_template([slope]), f"{name} rest": _build_template([total - slope])}
            )
            self.free_factors[name].append(f"{name} slope")
            self.counts.append(total)


def read_workspace(document) -> tuple[Model, np.ndarray]:
    """Return a pyhf workspace's model and counts."""
    reader = _WorkspaceReader(document)
    observations = {entry["name"]: entry["data"] for entry in document["observations"]}
    for channel in document["channels"]:
        for index, count in enumerate(observations[channel["name"]]):
            reader.add_bin(channel, index, count)
    reader.add_auxiliary_bins()
    model = Model(
        concatenate_channels(reader.bins), reader.rates, simulation_statistics=False, free=reader.free_factors
    )
    return model, np.array(reader.counts, float)


class Datacard:
    """A shape datacard. `open_file` returns a ROOT file, given its name."""

    def __init__(self, text, open_file):
        self._lines = [line.split() for line in text.splitlines() if line.strip() and not line.startswith(("#", "-"))]
        self._open_file = open_file
        self.channels, column_channels = self._find_rows("bin")
        processes, indices = self._find_rows("process")
        self.columns = list(zip(column_channels, processes, strict=True))
        self.signals = {process for process, index in zip(processes, indices, strict=True) if int(index) <= 0}
        for (channel, process), rate in zip(self.columns, self._find_rows("rate")[0], strict=True):
            assert re.fullmatch(r"[A-Za-z]\w*", channel + process, re.ASCII)
            assert float(rate) == -1 or math.isclose(self._read_histogram(channel, process).values().sum(), float(rate))

    def _find_rows(self, keyword):
        return [line[1:] for line in self._lines if line[0] == keyword]

    def _read_histogram(self, channel, process, variation=""):
        _, _, file_pattern, nominal_pattern, varied_pattern = self._find_rows("shapes")[0]
        file = self._open_file(file_pattern.replace("$CHANNEL", channel))
        path = varied_pattern if variation else nominal_pattern
        path = path.replace("$CHANNEL", channel).replace("$PROCESS", process).replace("$SYSTEMATIC", variation)
        # Of several cycles, ROOT reads the one listed first, while uproot's default is the highest.
        return file[next(key for key in file.iterkeys() if key.partition(";")[0] == path)]

    def read_counts(self):
        return np.concatenate([self._read_histogram(channel, "data_obs").values() for channel in self.channels])

    def _evaluate_formulas(self, process, kappa, alpha):
        """Return the product of the rate parameters of `process` that are formulas."""
        lines = [line for line in self._lines if line[1:4] == ["rateParam", "*", process] and "@" in line[4]]
        assert all(line[5] == "kappa,alpha" for line in lines)
        formulas = (line[4].replace("@0", repr(kappa)).replace("@1", f"({alpha!r})") for line in lines)
        return math.prod(eval(formula, vars(math).copy()) for formula in formulas)

    def _read_column(self, index, factor, *, normalise_shapes):
        """Return a column's template times `factor`, and its rate factors by nuisance parameter."""
        channel, process = self.columns[index]
        nominal = self._read_histogram(channel, process)
        values = nominal.values().astype(float)
        shifts = {}
        rate_factors = {}
        for nuisance, kind, *effects in (line for line in self._lines if line[1] in ("lnN", "shape")):
            if kind == "lnN" and effects[index] != "-":
                sizes = [float(size) for size in reversed(effects[index].split("/"))]
                rate_factors[nuisance] = sizes if len(sizes) == 2 else sizes[0]
            elif effects[index] == "1":
                histograms = [self._read_histogram(channel, process, nuisance + side) for side in ("Up", "Down")]
                varied = np.array([histogram.values() for histogram in histograms])
                ratios = varied.sum(axis=1, dtype=float) / values.sum() if normalise_shapes else np.ones(2)
                if np.abs(ratios - 1).max() >= 1e-3:  # Combine drops a smaller change of rate
                    rate_factors[nuisance] = ratios.tolist()
                shifts[nuisance] = factor * (varied / np.c_[ratios] - values)
        return _build_template(factor * values, factor**2 * nominal.variances(), shifts), rate_factors

    def to_model(self, kappa=1.0, alpha=0.0) -> Model:
        """Return the model with `r` as a free factor. A shape's change of rate is log-normal, except in mode 2."""
        mc_options = [line[2:] for line in self._lines if line[1] == "autoMCStats"]
        normalise_shapes = not any(options[2:] == ["2"] for options in mc_options)
        channel_templates = defaultdict(dict)
        rates = defaultdict(dict)
        free_factors = defaultdict(list)
        for index, (channel, process) in enumerate(self.columns):
            name = f"{channel} {process}"
            factor = self._evaluate_formulas(process, kappa, alpha)
            template, rate_factors = self._read_column(index, factor, normalise_shapes=normalise_shapes)
            channel_templates[channel][name] = template
            for nuisance, rate_factor in rate_factors.items():
                rates[nuisance][name] = rate_factor
            for line in self._lines:
                if line[1:5] == ["rateParam", "*", process, "1"]:
                    free_factors[line[0]].append(name)
            if process in self.signals:
                free_factors["r"].append(name)
        return Model(
            templates=concatenate_channels(list(channel_templates.values())),
            rates=rates,
            simulation_statistics=any(float(options[0]) >= 0 for options in mc_options),
            free=dict(free_factors),
            rate_rule="combine",
        )


def export_datacard(model: Model, data=None) -> Datacard:
    """Export `model` for Combine, and read it back. `data` defaults to the Asimov data."""
    exported = combine.prepare(model)
    data = model.compute_total_yields() if data is None else data
    shapes = uproot.open(io.BytesIO(combine.shapes_file(exported, data)))
    return Datacard(combine.datacard(exported, data), lambda _: shapes)


def predict_total_yields(model: Model, kappa, alpha, nuisances):
    """Return the yields with the parameters in `nuisances` at those values, and the others nominal."""
    likelihood = Likelihood(model)
    values = dict(zip(likelihood.nuisances, likelihood.nominal[NUISANCES], strict=True)) | nuisances
    parameters = [kappa, alpha, *(values[name] for name in likelihood.nuisances)]
    return likelihood.predict_yields(np.array([parameters])).yields[0]


class PyhfReference:
    """pyhf's model of an exported workspace."""

    def __init__(self, model: Model, data):
        import pyhf

        self._model = model
        self.exported = export.prepare(model)
        pyhf_workspace = pyhf.Workspace(workspace.workspace(self.exported, data))
        self.pdf = pyhf_workspace.model()
        self.data = pyhf_workspace.data(self.pdf)

    def build_parameters(self, kappa, alpha, nuisances=None):
        """Return pyhf's parameter vector, and which of its entries are fixed."""
        config = self.pdf.config
        parameters = np.array(config.suggested_init())
        is_fixed = np.array(config.suggested_fixed())
        for name, value in export.factors(kappa, alpha, self._model).items():
            parameters[config.par_slice(name)] = value
            is_fixed[config.par_slice(name)] = True
        for name, value in (nuisances or {}).items():
            parameters[config.par_slice(self.exported.nuisances.get(name, name))] = value
        return parameters, is_fixed

    def minimise_twice_nll(self, alpha, kappa=1.0):
        import pyhf

        parameters, is_fixed = self.build_parameters(kappa, alpha)
        options = {"fixed_params": is_fixed.tolist(), "return_fitted_val": True, "tolerance": 1e-12}
        return pyhf.infer.mle.fit(self.data, self.pdf, parameters.tolist(), **options)[1]


def assert_valid_hepdata(files, directory):
    """Write a submission's `files` into `directory`, and check them with HEPData's validator."""
    from hepdata_validator.full_submission_validator import FullSubmissionValidator

    for name, content in files.items():
        (directory / name).write_bytes(content)
    validator = FullSubmissionValidator(autoload_remote_schemas=False)
    assert validator.validate(directory=str(directory)), validator.get_messages()
