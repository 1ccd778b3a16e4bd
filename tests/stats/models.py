"""Small models whose results are known in closed form, and a large one."""

import numpy as np

from stats.model import Model
from stats.templates import Template

MARKUP_PROCESS = "$\\bad{ <b>: x"  # special in TeX, HTML and YAML


def build_exact_template(values, terms=(), **shifts) -> Template:
    values = np.atleast_2d(values).astype(float)
    covariance = np.zeros((len(values), *values.shape))
    return Template(
        values, covariance, terms, {name: np.array(shift, float)[:, None] for name, shift in shifts.items()}
    )


def build_counting_model(even, odd, background, **options) -> Model:
    signal = build_exact_template([[even], [odd]], ("even", "odd"))
    return Model({"signal": signal, "background": build_exact_template([background])}, **options)


def build_curved_model(scale=1.0) -> Model:
    """Return two pairs of mirror bins. At α = 30°, the data determine the sign of α at about one standard deviation."""
    signal = scale * np.array([[400, 400, 100, 100], [50, 50, 150, 150], [-35, 35, -15, 15]])
    return Model(
        templates={
            "signal": build_exact_template(signal, ("even", "odd", "int")),
            "background": build_exact_template(np.full(4, 1000 * scale)),
        },
        rates={"rate": {"background": 1.02}},
        simulation_statistics=False,
        mirror=[1, 0, 3, 2],
    )


def build_dense_model(nuisance_count, bin_count, background_count, seed=0):
    """Return a model in which half of the nuisance parameters shift every process in every bin; the rest are rates.

    The variations are smooth and asymmetric, and their sizes span two orders of magnitude.
    """
    rng = np.random.default_rng(seed)
    position = (np.arange(bin_count) + 0.5) / bin_count
    analyser = np.cos(37 * position)
    even = 1500 / bin_count * position**2 * (1.3 + analyser)
    odd = 700 / bin_count * position**2 * (1.3 - analyser)
    interference = 0.5 * np.sqrt(even * odd) * np.sin(91 * position)
    values = {"ttH": np.array([even, odd, interference])}
    for index in range(background_count):
        shape = np.exp(-rng.uniform(1, 6) * position) * (1 + 0.3 * rng.uniform(-1, 1) * analyser)
        values[f"background{index}"] = 60_000 / background_count * shape[None] / shape.sum()
    shape_count = nuisance_count // 2
    sizes = 0.1 / np.arange(1, shape_count + 1) ** 0.7
    phases = rng.uniform(0, 50, (shape_count, 1)) * position + rng.uniform(0, 7, (shape_count, 1))
    asymmetries = rng.uniform(0.7, 1.3, shape_count)
    templates = {}
    for process, rows in values.items():
        relative = sizes[:, None] * np.cos(phases + rng.normal(0, 0.5, (shape_count, 1)))
        shifts = {
            f"shape{index}": np.array([relative[index] * rows, -asymmetries[index] * relative[index] * rows])
            for index in range(shape_count)
        }
        covariance = 0.02 * rows[:, None] * rows / rows[0]
        templates[process] = Template(rows, covariance, ("even", "odd", "int") if process == "ttH" else (), shifts)
    rates = {}
    for index in range(nuisance_count - shape_count):
        processes = [name for name in templates if rng.random() < 0.3] or ["ttH"]
        ups = 1 + 0.2 / (index + 1) ** 0.7 * rng.random(len(processes))
        rates[f"rate{index}"] = {
            process: up if index % 4 else (up, up**-0.8) for process, up in zip(processes, ups, strict=True)
        }
    return Model(templates, rates)
