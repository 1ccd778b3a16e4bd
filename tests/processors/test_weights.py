"""Event weights: their normalisation, and the weights of a signal's coupling terms."""

import awkward as ak
import numpy as np
import pytest
import uproot

from tests import support
from tools import nanoaod


@pytest.fixture
def signal(example_branches):
    return nanoaod.take_events(example_branches["tth_bb"][0], slice(1500))


def test_sum_of_weights_includes_files_emptied_by_skim(signal, run_tthcp, tmp_path):
    full = nanoaod.write_file(tmp_path / "full.root", signal, {"genEventSumw": 30.0})
    empty = nanoaod.write_file(tmp_path / "empty.root", nanoaod.take_events(signal, slice(0)), {"genEventSumw": 10.0})
    failing = nanoaod.write_file(
        tmp_path / "failing.root", signal | {"MET_pt": 0 * signal["MET_pt"]}, {"genEventSumw": 20.0}
    )
    single_file = run_tthcp("process", "--datasets", support.write_single_dataset(tmp_path, [full])).datasets["sample"]
    all_files = run_tthcp(
        "process", "--datasets", support.write_single_dataset(tmp_path, [empty, full, failing])
    ).datasets["sample"]
    assert (all_files["sum_of_weights"], all_files["selected"]) == (60, single_file["selected"])
    assert all_files["yield"] == pytest.approx(single_file["yield"] / 2, rel=1e-13)


@pytest.mark.slow
def test_empty_input_gives_empty_outputs(signal, run_tthcp, tmp_path):
    run = run_tthcp(nanoaod.write_file(tmp_path / "empty.root", nanoaod.take_events(signal, slice(0))))
    assert (run.datasets["input"]["read"], run.datasets["input"]["yield"]) == (0, 0)
    assert len(support.read_table(run.output, "input")["m_tt"]) == 0
    assert (run.output / "report.html").exists()


@pytest.mark.parametrize("chunksize", [100, 5000])
def test_weights_are_summed_in_double_precision(signal, run_tthcp, tmp_path, chunksize):
    weights = np.r_[1e8, np.ones(1000), -np.ones(499)].astype(np.float32)
    dataset_list = support.write_single_dataset(
        tmp_path, [nanoaod.write_file(tmp_path / "a.root", signal | {"genWeight": weights})], sum_of_weights="events"
    )
    dataset = run_tthcp("process", "--datasets", dataset_list, "--chunksize", chunksize).datasets["sample"]
    assert dataset["sum_of_weights"] == 100_000_501
    assert dataset["cutflow"][0]["yield"] == pytest.approx(0.08 * 3e6, rel=1e-13)


def test_file_in_two_processes_uses_each_cross_section(signal, run_tthcp, tmp_path):
    file = nanoaod.write_file(tmp_path / "a.root", signal, {"genEventSumw": 30.0})
    datasets = {
        name: {"files": [file], "metadata": support.BACKGROUND | {"xsec": xsec}} for name, xsec in (("a", 1), ("b", 3))
    }
    summaries = run_tthcp("process", "--datasets", support.write_dataset_list(tmp_path, datasets)).datasets
    assert summaries["b"]["yield"] == pytest.approx(3 * summaries["a"]["yield"])


def write_samples_at_angles(directory, signal, angles):
    """Write the same events at each of `angles`, so that their templates must equal the reweighted ones."""
    odd, mixed, _ = ak.to_numpy(signal["LHEReweightingWeight"]).astype(float).T
    datasets = {}
    for angle in angles:
        cos = np.cos(np.radians(angle))
        sin = np.sin(np.radians(angle))
        weights = ak.to_numpy(signal["genWeight"]) * (cos * cos + sin * sin * odd + sin * cos * (2 * mixed - 1 - odd))
        file = nanoaod.write_file(
            directory / f"at{angle}.root", signal | {"genWeight": weights}, {"genEventSumw": 30.0}
        )
        datasets[f"at{angle}"] = {"files": [file], "metadata": support.SIGNAL | {"cp": {"angle": angle}}}
    return datasets | {"ttbb": {"files": [support.EXAMPLE / "ttbb.root"], "metadata": support.BACKGROUND}}


ODD_AXIS = "dilepton.fit.axes=[{observable: delta_phi_ll_tt, edges: [-4, -1, 0, 1, 4]}]"


@pytest.mark.slow
@pytest.mark.parametrize("angles", [(0, 90, 45), (0, 30, 45, 90), (-45, 30, 60)])
def test_separate_samples_give_reweighted_templates(signal, run_tthcp, tmp_path, angles):
    datasets = write_samples_at_angles(tmp_path, signal, angles)
    separate = run_tthcp("fit", "--datasets", support.write_dataset_list(tmp_path, datasets), "--set", ODD_AXIS)
    file = nanoaod.write_file(tmp_path / "reweighted.root", signal, {"genEventSumw": 30.0})
    datasets = {"signal": {"files": [file], "metadata": support.SIGNAL}, "ttbb": datasets["ttbb"]}
    reweighted = run_tthcp(
        "fit", "--datasets", support.write_dataset_list(tmp_path, datasets), "--set", ODD_AXIS, output="other"
    )
    np.testing.assert_allclose(
        *(run.read_json("fit.json")["templates"]["ttH"]["values"] for run in (separate, reweighted)), rtol=1e-9
    )
    if 0 in angles:
        table = support.read_table(separate.output, "at0")
        np.testing.assert_array_equal(table["weight"], table["weight_even"])


@pytest.mark.slow
def test_two_angles_allow_even_observables_only(signal, run_tthcp, tmp_path):
    dataset_list = support.write_dataset_list(tmp_path, write_samples_at_angles(tmp_path, signal, (0, 90)))
    run = run_tthcp("fit", "--datasets", dataset_list)
    assert run.read_json("fit.json")["templates"]["ttH"]["terms"] == ["even", "odd"]
    assert np.isnan(support.read_table(run.output, "at0")["weight_int"]).all()
    run_tthcp("fit", "--datasets", dataset_list, "--set", ODD_AXIS).assert_user_error("delta_phi_ll_tt", "third angle")


@pytest.mark.slow
def test_one_angle_skips_fit(signal, run_tthcp, tmp_path):
    dataset_list = support.write_dataset_list(tmp_path, write_samples_at_angles(tmp_path, signal, (45,)))
    run = run_tthcp("--datasets", dataset_list)
    assert run.status == 0
    assert "fit: left out" in run.stdout
    run_tthcp("fit", "--datasets", dataset_list).assert_user_error("0° and 90°")


@pytest.mark.parametrize(("angles", "message"), [([45, 90, -45], "their order"), ([90, 45], "holds 3 factors")])
def test_wrong_angles_are_rejected(signal, run_tthcp, tmp_path, angles, message):
    file = nanoaod.write_file(tmp_path / "a.root", signal, {"genEventSumw": 30.0})
    dataset_list = support.write_single_dataset(tmp_path, [file], cp=support.SIGNAL["cp"] | {"angles": angles})
    run_tthcp("process", "--datasets", dataset_list).assert_user_error(file, "LHEReweightingWeight", message)


def test_non_finite_generator_weight_is_rejected(signal, run_tthcp, tmp_path):
    file = nanoaod.write_file(tmp_path / "a.root", signal | {"genWeight": np.r_[np.nan, np.ones(1499)]})
    run_tthcp("process", file).assert_user_error(file, "genWeight", "not finite")


GENERATED_POINT = (-1, 0, 1)
POINTS = [(1, 0, 1), (2, 0, 1), (1, 0, 0.5), (1, 90, 1), (1, 45, 1), None, (1, -135, 1), (0, 0, 1), (3, 60, 1.5)]


def write_single_top_sample(directory, signal, points, declared_points=None):
    """Write rates that are the squared sum of three amplitudes. Return the dataset list and the six true terms."""
    event_count = len(signal["event"])
    even, odd, vector = np.random.default_rng(0).normal(size=(3, event_count, 2)) @ [1, 1j]

    def compute_rate(kappa, alpha, kappa_v):
        top_amplitude = np.cos(np.radians(alpha)) * even + np.sin(np.radians(alpha)) * odd
        return abs(kappa * top_amplitude + kappa_v * vector) ** 2

    factors = np.array(
        [
            compute_rate(*point) / compute_rate(*GENERATED_POINT) if point else np.full(event_count, np.nan)
            for point in points
        ]
    )
    branches = signal | {"LHEReweightingWeight": ak.from_regular(factors.T.copy()), "event": np.arange(event_count)}
    file = nanoaod.write_file(directory / "thq.root", branches, {"genEventSumw": 30.0})
    cp = {"kappa": -1, "angle": 0, "weights": "LHEReweightingWeight", "points": declared_points or points}
    products = {
        "even": even * even.conj(),
        "odd": odd * odd.conj(),
        "int": 2 * even * odd.conj(),
        "vector": vector * vector.conj(),
        "even_vector": 2 * even * vector.conj(),
        "odd_vector": 2 * odd * vector.conj(),
    }
    terms = {name: product.real / compute_rate(*GENERATED_POINT) for name, product in products.items()}
    return support.write_single_dataset(directory, [file], cp=cp, process="tHq"), terms


def test_signal_with_kappa_v_dependence_has_six_terms(signal, run_tthcp, tmp_path):
    dataset_list, terms = write_single_top_sample(tmp_path, signal, POINTS)
    run = run_tthcp("process", "--datasets", dataset_list)
    assert run.datasets["sample"]["terms"] == list(terms)
    table = support.read_table(run.output, "sample")
    with uproot.open(run.output / "dilepton/histograms.root") as histograms:
        for name, factors in terms.items():
            expected = table["weight"] * factors[table["event"]]
            np.testing.assert_allclose(table[f"weight_{name}"], expected, rtol=1e-7)
            assert histograms[f"sample/{name}/m_tt"].values().sum() == pytest.approx(expected.sum())


def test_undetermined_terms_are_omitted(signal, run_tthcp, tmp_path):
    """On the circle κ = κ_V = 1, cos²α + sin²α can't be told from κ_V²."""
    dataset_list, terms = write_single_top_sample(
        tmp_path, signal, [(1, angle, 1) for angle in (0, 30, 60, 90, 120, -45)]
    )
    run = run_tthcp("process", "--datasets", dataset_list)
    assert run.datasets["sample"]["terms"] == ["int", "even_vector", "odd_vector"]
    table = support.read_table(run.output, "sample")
    assert np.isnan(table["weight_vector"]).all()
    np.testing.assert_allclose(table["weight_int"], table["weight"] * terms["int"][table["event"]], rtol=1e-7)


def test_wrong_points_are_rejected(signal, run_tthcp, tmp_path):
    dataset_list, _ = write_single_top_sample(tmp_path, signal, POINTS, [POINTS[1], POINTS[0], *POINTS[2:]])
    run_tthcp("process", "--datasets", dataset_list).assert_user_error(
        "LHEReweightingWeight", "cp.points", "their order"
    )
    run_tthcp("process", "--datasets", dataset_list, "--set", "metadata.sample.process=").assert_user_error(
        "needs a 'process'"
    )


def test_tth_has_three_terms(small_datasets, run_tthcp):
    columns = support.read_table(run_tthcp("process", "--datasets", small_datasets).output, "tth_bb")
    assert [name for name in columns if name.startswith("weight_")] == ["weight_even", "weight_odd", "weight_int"]
