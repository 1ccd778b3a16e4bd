"""The PDF members, the shower order and the top-pT reweighting, from ROOT files to each result that shows them."""

import json
from types import SimpleNamespace

import awkward as ak
import numpy as np
import pytest
import uproot

import stats
import tthcp
from configs import settings as settings_files
from processors.corrections import theory
from processors.events.branches import get_list_title
from tests import support
from tests.processors.corrections.test_theory import OLD_SHOWER_TITLE
from tools import nanoaod
from tthcp.report.event_histograms import fill_distributions
from workflow import cli

pytestmark = pytest.mark.slow

EVENT_COUNT = 500
ASSIGNMENTS = [
    "eras.example.theory=true",
    "eras.example.top_pt=exp(0.0615 - 0.0005 * pt)",
    "corrections.off=[b_tagging,jet_scale]",
    "dilepton.models=[]",
    "dilepton.fit.axes=[{observable: m_tt, edges: [0, 450, 500, 550, 600, 700, 800, 5000]}]",
    "dilepton.fit.effective_events=100",
    "dilepton.fit.asymmetries=[]",
]


def run_command(stage, dataset_list, output, *arguments):
    arguments = [stage, "--datasets", dataset_list, "--output", output, "--set", *ASSIGNMENTS, *arguments]
    assert cli.main([*map(str, arguments), "--executor", "iterative"]) == 0
    return output


@pytest.fixture(scope="module")
def analysis(example_branches, tmp_path_factory):
    """A signal, tt̄ in two datasets, and tt̄H as a background. tt̄ is the signal with a gluon for its Higgs boson."""
    directory = tmp_path_factory.mktemp("theory")
    datasets = {}
    branches_by_dataset = {}
    for index, name in enumerate(("signal", "tt_a", "tt_b", "ttX")):
        rows = slice(index * EVENT_COUNT, (index + 1) * EVENT_COUNT)
        branches = nanoaod.add_cms_branches(nanoaod.take_events(example_branches["tth_bb"][0], rows), seed=index)
        metadata = support.SIGNAL if name == "signal" else support.BACKGROUND
        if name.startswith("tt_"):
            branches["GenPart_pdgId"] = ak.where(branches["GenPart_pdgId"] == 25, 21, branches["GenPart_pdgId"])
            metadata = metadata | {"process": "tt"}
        totals = {"genEventSumw": float(ak.sum(branches["genWeight"]))}
        path = nanoaod.write_file(directory / f"{name}.root", branches, totals, titles={"PSWeight": OLD_SHOWER_TITLE})
        datasets[name] = {"files": [path], "metadata": metadata | {"year": "example"}}
        branches_by_dataset[name] = branches
    dataset_list = support.write_dataset_list(directory, datasets)
    output = run_command("process", dataset_list, directory / "output", "--chunksize", 300)
    return SimpleNamespace(dataset_list=dataset_list, output=output, branches=branches_by_dataset)


def read_selected_events(analysis, name):
    """Return a dataset's table, and the input's branches for its rows."""
    table = support.read_table(analysis.output, name)
    events = analysis.branches[name]["event"].to_list()
    return table, nanoaod.take_events(analysis.branches[name], [events.index(event) for event in table["event"]])


def compute_pdf_uncertainty(analysis, names, edges, weight="weight"):
    """Return the quadrature sum of the members' changes in each bin of m_tt, whose outer bins are open."""
    changes = np.zeros((100, len(edges) - 1))
    for name in names:
        table, branches = read_selected_events(analysis, name)
        pdf_weights = branches["LHEPdfWeight"].to_numpy().astype(float)
        values = np.clip(table["m_tt"], edges[0], edges[-1])
        for member in range(100):
            weights = table[weight] * (pdf_weights[:, member + 1] / pdf_weights[:, 0] - 1)
            changes[member] += np.histogram(values, edges, weights=weights)[0]
    return np.linalg.norm(changes, axis=0)


def test_stored_histograms_sum_members_over_chunks(analysis):
    with uproot.open(analysis.output / "dilepton/histograms.root") as file:
        for directory, weight in (("tt_a", "weight"), ("signal/even", "weight_even"), ("signal/odd", "weight_odd")):
            nominal, edges = file[f"{directory}/m_tt"].to_numpy()
            expected = compute_pdf_uncertainty(analysis, [directory.partition("/")[0]], edges, weight)
            np.testing.assert_allclose(file[f"{directory}/m_tt_pdfUp"].values() - nominal, expected, rtol=1e-3)
            np.testing.assert_allclose(nominal - file[f"{directory}/m_tt_pdfDown"].values(), expected, rtol=1e-3)


def test_read_histogram_sums_members_over_datasets(analysis):
    edges = [0, 500, 700, 1e5]
    histogram = tthcp.read_histogram(analysis.output, "m_tt", bins=edges, process="tt", variations=["pdfDown"])
    actual = histogram["tt", "nominal", :].values() - histogram["tt", "pdfDown", :].values()
    np.testing.assert_allclose(actual, compute_pdf_uncertainty(analysis, ["tt_a", "tt_b"], edges), rtol=1e-3)


def test_fit_and_report_sum_members_in_their_own_bins(analysis):
    settings = settings_files.load(None, ASSIGNMENTS)
    store = tthcp.open_event_store(analysis.output, "dilepton")
    measurement = stats.build_measurement(store, settings)
    bin_of_cell = np.array(measurement.binning["dilepton"].bin_of_each_cell)
    assert 1 < len(set(bin_of_cell)) < len(bin_of_cell)
    cell_edges = np.array([0, 450, 500, 550, 600, 700, 800, 1e5])
    edges = cell_edges[np.r_[0, 1 + np.flatnonzero(np.diff(bin_of_cell)), -1]]
    template = measurement.model.templates["tt"]
    expected = compute_pdf_uncertainty(analysis, ["tt_a", "tt_b"], edges)
    np.testing.assert_allclose(
        template.shifts["pdf"][:, 0, list(dict.fromkeys(bin_of_cell))], [expected, -expected], rtol=1e-3
    )
    assert {"alphas", "top_pt"} <= template.shifts.keys()

    distribution = fill_distributions(store, settings, ["m_tt"])["m_tt"]
    expected = compute_pdf_uncertainty(analysis, ["tt_a", "tt_b"], distribution.edges)
    np.testing.assert_allclose(distribution.templates["tt"].shifts["pdf"][0, 0], expected, rtol=1e-3)


def test_top_pt_keeps_cross_section_of_ttbar_only(analysis, tmp_path):
    summaries = json.loads((analysis.output / "dilepton/summary.json").read_text())["datasets"]
    assert [name for name, summary in summaries.items() if "top_pt" in summary["corrections"]] == ["tt_a", "tt_b"]
    branches = analysis.branches["tt_a"]
    pts = [branches["GenPart_pt"][branches["GenPart_pdgId"] == pdg_id][:, -1].to_numpy() for pdg_id in (6, -6)]
    factors = np.exp(0.0615 - 0.00025 * np.sum(pts, axis=0, dtype=float))
    factors /= np.average(factors, weights=branches["genWeight"].to_numpy())
    table, _ = read_selected_events(analysis, "tt_a")
    expected = factors[np.isin(branches["event"].to_numpy(), table["event"])]
    off = "corrections.off=[b_tagging,jet_scale,top_pt,theory]"
    unweighted = run_command("process", analysis.dataset_list, tmp_path, off, "only_datasets=[tt_a]")
    unweighted_weights = support.read_table(unweighted, "tt_a")["weight"]
    np.testing.assert_allclose(table["weight"], unweighted_weights * expected, rtol=1e-7)
    np.testing.assert_allclose(table["weight"] * table["factor_top_ptDown"], unweighted_weights, rtol=1e-6)
    np.testing.assert_allclose(
        table["weight"] * table["factor_top_ptUp"], unweighted_weights * (2 * expected - 1), rtol=1e-6
    )


def test_skim_keeps_title_and_measurement(analysis, tmp_path, run_tthcp):
    table, branches = read_selected_events(analysis, "tt_a")
    np.testing.assert_array_equal(table["factor_isrUp"], branches["PSWeight"][:, 2])
    skim = run_command("skim", analysis.dataset_list, tmp_path / "skim", "only_datasets=[tt_a]")
    skim_list = skim / "dilepton/skim/datasets.json"
    support.assert_same_tables(analysis.output, run_command("process", skim_list, tmp_path / "skimmed"), "tt_a")
    other_formula = run_tthcp(
        "process", "--datasets", skim_list, "--set", *ASSIGNMENTS, "eras.example.top_pt=1 + pt / 1e4"
    )
    other_formula.assert_user_error("top_pt", "tthcp skim")


def test_rntuple_description_gives_shower_order_through_skim(analysis, tmp_path):
    branches = {name: ak.to_packed(ak.Array(values)[:60]) for name, values in analysis.branches["ttX"].items()}
    branches["PSWeight"] = ak.with_parameter(branches["PSWeight"], "__doc__", OLD_SHOWER_TITLE)
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mkrntuple("Events", ak.Array(branches))
    dataset_list = support.write_single_dataset(tmp_path, [tmp_path / "a.root"], year="example", sum_of_weights=1.0)
    skim_list = run_command("skim", dataset_list, tmp_path / "skim") / "dilepton/skim/datasets.json"
    table = support.read_table(run_command("process", skim_list, tmp_path / "output"), "sample")
    is_selected = np.isin(branches["event"].to_numpy(), table["event"])
    assert is_selected.any()
    np.testing.assert_array_equal(table["factor_fsrUp"], branches["PSWeight"][is_selected, 3])


def test_declared_ttbar_without_generator_record_is_refused(example_branches, tmp_path, run_tthcp):
    branches = nanoaod.take_events(example_branches["ttbb"][0], slice(20))
    path = nanoaod.write_file(tmp_path / "a.root", branches, {"genEventSumw": 1.0})
    arguments = ("process", "--set", *ASSIGNMENTS, "--datasets")
    undeclared = run_tthcp(*arguments, support.write_single_dataset(tmp_path, [path], year="example"))
    assert any("no top-pT reweighting" in note for note in undeclared.datasets["sample"]["notes"])
    declared = run_tthcp(*arguments, support.write_single_dataset(tmp_path, [path], year="example", top_pt=True))
    declared.assert_user_error("top_pt: true", "GenPart")


@pytest.mark.filterwarnings("ignore:Missing cross-reference")
def test_title_is_read_from_nano_events(shared_directory):
    from coffea.nanoevents import NanoEventsFactory

    path = shared_directory / "public/nanoaod/nano_dy.root"
    options = {"iteritems_options": {"filter_name": ["run", "luminosityBlock", "event", "nPSWeight", "PSWeight"]}}
    events = NanoEventsFactory.from_root({str(path): "Events"}, **options).events()
    assert theory.parse_shower_indices(get_list_title(events[::2], "PSWeight")) == {"isr": (2, 0), "fsr": (3, 1)}
