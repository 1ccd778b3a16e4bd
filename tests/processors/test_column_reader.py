"""Branches, fields of objects and their scale factors, against plain awkward and correctionlib."""

import json
import pickle

import awkward as ak
import correctionlib
import numpy as np
import pyarrow.parquet as pq
import pytest
import uproot
import vector

from configs import settings as settings_files
from configs.errors import UserError
from configs.metadata import DatasetMetadata
from processors.channels import create_processor
from processors.events.objects import EventView
from processors.samples.sample import Sample
from tests import support
from tests.processors import event_files
from tools import example_corrections, nanoaod
from tthcp.storage.event_store import NOMINAL, SHIFTED

pytestmark = pytest.mark.slow

OBSERVABLES = """dilepton.observables={
    npvs: {formula: PV_npvs + 1, range: [0, 80]},
    ht: {objects: jets, formula: pt, reduce: sum, range: [0, 2000]},
    second_area: {objects: b_jets, formula: area * PV_npvs, rank: 2, range: [0, 50]},
    mean_eta: {objects: jets, formula: abs(eta), cut: pt > 150, reduce: mean, default: -1, range: [-1, 3]},
    cluster_eta: {objects: electrons, formula: eta + deltaEtaSC, rank: 1, default: 9, range: [-3, 10]},
    min_id: {objects: leptons, formula: abs(pdgId), reduce: min, range: [10, 14]},
    max_pt: {objects: Jet, formula: pt, reduce: max, range: [0, 500]},
    isr: {objects: PSWeight, formula: PSWeight, rank: 3, range: [0, 2]}}"""


@pytest.fixture(scope="module")
def branches():
    branches = nanoaod.add_cms_branches(event_files.read_signal())
    return branches | {"PV_npvs": np.arange(event_files.EVENT_COUNT, dtype=np.uint8) % 60}


def build_tables(branches, *assignments, channel="dilepton", is_mc=True):
    """Return the nominal events, and those under the JES shift up, each with its row in `branches`."""
    base = [f"{channel}.models=[]", "corrections.off=[b_tagging]"]
    settings = settings_files.load(None, [*base, *assignments]).select_channel(channel)
    processor = create_processor(settings)
    metadata = DatasetMetadata(year="example", process="ttbb")
    sample = Sample.from_unresolved_metadata(metadata, settings, default_is_mc=is_mc)
    arrays = ak.Array(branches)
    available = [*arrays.fields, "nJet"]
    mapping = processor.channel.resolve_branches(settings, sample, "test.root", available)
    tables = processor.build_tables(EventView(arrays.__getitem__, len(arrays), mapping, {"filename": "test"}), sample)
    results = [dict(tables.tables[NOMINAL])]
    if is_mc:
        tables.files[SHIFTED].seek(0)
        shifted = pq.read_table(tables.files[SHIFTED])
        is_up = np.array(shifted["shift"].to_pylist()) == "jes_exampleUp"
        results.append({name: shifted[name].to_numpy()[is_up] for name in shifted.column_names})
    row_by_event = {event: row for row, event in enumerate(arrays["event"].tolist())}
    return [table | {"row": np.array([row_by_event[event] for event in table["event"]])} for table in results]


def zip_objects(events, kind):
    fields = {name.removeprefix(f"{kind}_"): events[name] for name in events.fields if name.startswith(f"{kind}_")}
    momenta = {name: ak.values_astype(fields[name], np.float64) for name in ("pt", "eta", "phi", "mass")}
    return ak.zip(fields | momenta, with_name="Momentum4D", behavior=vector.backends.awkward.behavior)


def sort_by_pt(objects):
    return objects[ak.argsort(objects.pt, ascending=False)]


def select_objects(events, *, is_shifted):
    """Return the dilepton channel's electrons, muons and jets, each in descending order of pT."""
    electrons, muons, jets = (zip_objects(events, kind) for kind in ("Electron", "Muon", "Jet"))
    is_in_gap = (abs(electrons.eta) > 1.44) & (abs(electrons.eta) < 1.57)
    electrons = electrons[(electrons.cutBased >= 4) & ~is_in_gap]
    muons = muons[muons.tightId]
    electrons, muons = (
        leptons[(leptons.pt > 25) & (abs(leptons.eta) < 2.4) & (leptons.pt * leptons.pfRelIso03_all < 10)]
        for leptons in (electrons, muons)
    )
    if is_shifted:
        jets["pt"] = jets.pt * ak.where(jets.pt < 50, 1.02, ak.where(jets.pt < 100, 1.01, 1.005))
    jets = jets[(jets.pt > 30) & (abs(jets.eta) < 2.4) & (jets.jetId & 2 > 0)]
    for leptons in (electrons, muons):
        jets = jets[ak.all(jets[:, :, None].deltaR(leptons[:, None, :]) > 0.4, axis=2)]
    return sort_by_pt(electrons), sort_by_pt(muons), sort_by_pt(jets)


@pytest.fixture(scope="module")
def baseline(branches):
    return build_tables(branches)


def test_columns_match_awkward(branches, baseline):
    tables = build_tables(branches, OBSERVABLES, "dilepton.columns=[MET_phi, gen_pt_top]")
    for table, baseline_table, is_shifted in zip(tables, baseline, (False, True), strict=True):
        np.testing.assert_array_equal(table["weight"], baseline_table["weight"])
        events = ak.Array(branches)[table["row"]]
        electrons, muons, jets = select_objects(events, is_shifted=is_shifted)
        energy, px, py, pz = (
            ak.sum(getattr(electrons, name), axis=1) + ak.sum(getattr(muons, name), axis=1)
            for name in ("E", "px", "py", "pz")
        )
        hard_jets = jets[jets.pt > 150]
        expected = {
            "m_ll": np.sqrt(energy**2 - px**2 - py**2 - pz**2),
            "lepton_flavours": 11 * ak.num(electrons) + 13 * ak.num(muons),
            "MET_phi": events["MET_phi"],
            "gen_pt_top": events["GenPart_pt"][events["GenPart_pdgId"] == 6][:, -1],
            "npvs": events["PV_npvs"] + 1,
            "ht": ak.sum(jets.pt, axis=1),
            "second_area": jets[jets.btagDeepFlavB > 0.5].area[:, 1] * events["PV_npvs"],
            "mean_eta": ak.sum(abs(hard_jets.eta), axis=1) / np.maximum(ak.num(hard_jets), 1)
            - (ak.num(hard_jets) == 0),
            "cluster_eta": ak.fill_none(ak.firsts(electrons.eta + electrons.deltaEtaSC), 9),
            "min_id": ak.where(ak.num(electrons) > 0, 11, 13),
            "max_pt": ak.max(events["Jet_pt"], axis=1),
            "isr": events["PSWeight"][:, 2],
        }
        assert set(table["lepton_flavours"]) == {22, 24, 26}
        for name, values in expected.items():
            np.testing.assert_allclose(table[name], ak.to_numpy(values), rtol=1e-6, atol=1e-7, err_msg=name)
    assert not any(name.startswith(("truth_", "parton_")) for name in tables[0])


def test_formula_cuts_follow_shifts(branches, baseline):
    cuts = "dilepton.cuts={z_veto: lepton_flavours == 24 or not 76 < m_ll < 106, PV_npvs: [10, 50], hard: ht > 420}"
    tables = build_tables(branches, OBSERVABLES, cuts)
    for table, baseline_table, is_shifted in zip(tables, baseline, (False, True), strict=True):
        events = ak.Array(branches)[baseline_table["row"]]
        _, _, jets = select_objects(events, is_shifted=is_shifted)
        is_z = (baseline_table["lepton_flavours"] != 24) & (abs(baseline_table["m_ll"] - 91) < 15)
        passes = ~is_z & (events["PV_npvs"] > 10) & (events["PV_npvs"] <= 50) & (ak.sum(jets.pt, axis=1) > 420)
        assert 0 < ak.sum(passes) < len(passes)
        np.testing.assert_array_equal(table["row"], baseline_table["row"][passes])


@pytest.fixture(scope="module")
def correction_file(tmp_path_factory):
    """A correction with three string inputs, in which each combination has other values."""

    def build_category(name, contents):
        return example_corrections.build_category(contents) | {"input": name}

    def build_variations(offset):
        return example_corrections.build_category(
            {
                key: example_corrections.build_binning("pt", [0, 45, 90, 1e4], np.add([0.9, 1, 1.1], offset + shift))
                for key, shift in (("sf", 0), ("up", 0.03), ("down", -0.02))
            }
        )

    points = build_category("point", {"Loose": build_variations(0.1), "Tight": build_variations(-0.05)})
    correction = example_corrections.build_correction(
        "id", "year systematic point pt", build_category("year", {"2017": 1.0, "2018": points})
    )
    for variable in correction["inputs"][:3]:
        variable["type"] = "string"
    path = tmp_path_factory.mktemp("corrections") / "id.json"
    path.write_text(json.dumps({"schema_version": 2, "corrections": [correction]}))
    return path


def define_factor(path, **changes):
    factor = {"file": str(path), "correction": "id", "inputs": {"pt": "pt"}, "keys": ["sf", "up", "down"]}
    return json.dumps(factor | {"fixed": {"year": "2018", "point": "Tight"}} | changes)


def multiply_factors(path, key, pts):
    correction = correctionlib.CorrectionSet.from_file(str(path))["id"]
    return np.array([np.prod([correction.evaluate("2018", key, "Tight", pt) for pt in row]) for row in pts.tolist()])


@pytest.mark.parametrize("objects", ["electrons", "muons", "jets"])
def test_object_factor_matches_correctionlib(branches, baseline, correction_file, objects):
    factor = define_factor(correction_file, objects=objects, cut="eta < 1.5")
    tables = build_tables(branches, f"dilepton.factors.mine={factor}")
    for table, baseline_table, is_shifted in zip(tables, baseline, (False, True), strict=True):
        collections = select_objects(ak.Array(branches)[table["row"]], is_shifted=is_shifted)
        collection = collections[["electrons", "muons", "jets"].index(objects)]
        pts = collection.pt[collection.eta < 1.5]
        nominal = multiply_factors(correction_file, "sf", pts)
        np.testing.assert_allclose(table["weight"], baseline_table["weight"] * nominal, rtol=1e-12)
        for direction in () if is_shifted else ("Up", "Down"):
            expected = multiply_factors(correction_file, direction.lower(), pts) / nominal
            np.testing.assert_allclose(table[f"factor_mine{direction}"], expected, rtol=1e-6)


def test_photon_factor_matches_correctionlib(correction_file):
    branches = event_files.read_signal("diphoton")
    factor = define_factor(correction_file, objects="photons")
    baseline_table, _ = build_tables(branches, channel="diphoton")
    table, _ = build_tables(branches, f"diphoton.factors.mine={factor}", channel="diphoton")
    events = ak.Array(branches)[table["row"]]
    is_identified = (events["Photon_cutBased"] >= 3) & (events["Photon_pfRelIso03_all"] < 0.15)
    pts = events["Photon_pt"][is_identified & (events["Photon_pt"] > 15) & (abs(events["Photon_eta"]) < 4)]
    np.testing.assert_allclose(table["weight"], baseline_table["weight"] * multiply_factors(correction_file, "sf", pts))


def test_factor_needs_branches_only_where_it_applies(branches, baseline):
    factors = """dilepton.factors={
        top_pt: {nominal: exp(0.06 - 0.00025 * (gen_pt_top + gen_pt_antitop)), processes: [ttbb]},
        other_process: {nominal: LHE_HT, processes: [ttjj]},
        other_era: {objects: jets, nominal: qgl, eras: [UL18]}}"""
    for table, baseline_table in zip(build_tables(branches, factors), baseline, strict=True):
        events = ak.Array(branches)[table["row"]]
        pt_sums = ak.sum(events["GenPart_pt"][abs(events["GenPart_pdgId"]) == 6], axis=1).to_numpy()
        np.testing.assert_allclose(table["weight"], baseline_table["weight"] * np.exp(0.06 - 0.00025 * pt_sums), 1e-6)
    assignments = (factors, "unblind=true", "dilepton.columns=[gen_pt_top, genWeight, PV_npvs]")
    (data,) = build_tables(event_files.remove_truth(branches), *assignments, is_mc=False)
    assert np.isnan([data["gen_pt_top"], data["genWeight"]]).all()
    np.testing.assert_array_equal(data["PV_npvs"], branches["PV_npvs"][data["row"]])


def test_non_finite_branch_drops_no_event(branches, baseline):
    branches = branches | {"PV_z": np.where(branches["PV_npvs"] < 10, np.nan, 1.0)}
    table, _ = build_tables(branches, "dilepton.columns=[PV_z]")
    np.testing.assert_array_equal(table["row"], baseline[0]["row"])
    with pytest.raises(UserError, match=r"cuts\.z: 'not PV_z > 5' is NaN"):
        build_tables(branches, "dilepton.cuts.z=not PV_z > 5")


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("cuts.a=PV_npv > 1", "cuts.a: test.root has no branch PV_npv; did you mean 'PV_npvs'"),
        ("cuts.a=Jet_pt > 1", "objects: Jet, formula: pt"),
        ("cuts.a=PSWeight > 1", "PSWeight must hold one value for each event"),
        ("factors.a={objects: leptons, nominal: deltaEtaSC}", "no branch Muon_deltaEtaSC"),
        ("factors.a={objects: Jet, nominal: 2}", "reads no field of Jet"),
        ("factors.a={objects: jets, nominal: log(eta)}", "not finite"),
        ("observables.a={objects: muons, formula: pt, rank: 1, range: [0, 1]}", "too few muons"),
        ("observables.a={objects: jets, formula: log(eta), reduce: sum, range: [0, 1]}", "not finite"),
    ],
)
def test_invalid_input_is_rejected(branches, assignment, message):
    with pytest.raises(UserError, match=message):
        build_tables(branches, f"dilepton.{assignment}")


@pytest.mark.parametrize(
    ("fixed", "message"),
    [({"year": "2018", "point": "Tigth"}, "did you mean 'Tight'"), ({"year": "2018"}, "no key 'sf' for its input")],
)
def test_invalid_string_input_is_rejected(branches, correction_file, fixed, message):
    with pytest.raises(UserError, match=message):
        build_tables(branches, f"dilepton.factors.a={define_factor(correction_file, objects='jets', fixed=fixed)}")


def test_delphes_leaves_are_columns(shared_directory, run_tthcp):
    path = shared_directory / "samples/delphes/dilepton.root"
    observable = "dilepton.observables.flavour={objects: jets, formula: Flavor, reduce: max, range: [0, 22]}"
    run = run_tthcp("process", path, "--set", "dilepton.columns=[MissingET_MET]", observable)
    table = support.read_table(run.output, "input")
    events = uproot.open(path)["Delphes"].arrays(["Event.Number", "MissingET.MET"])
    met_by_event = dict(zip(events["Event.Number"][:, 0].tolist(), events["MissingET.MET"][:, 0].tolist(), strict=True))
    assert table["MissingET_MET"].tolist() == [met_by_event[event] for event in table["event"]]
    assert set(table["flavour"]) <= {1, 2, 3, 4, 5, 21}
    assert len(table["event"]) > 0


def test_skim_and_rerun_keep_the_columns(branches, correction_file, run_tthcp, tmp_path):
    file = event_files.write_rows(tmp_path / "a.root", branches)
    datasets = event_files.write_dataset_list(tmp_path, [file], year="example", ttbar="inclusive")
    factors = f"dilepton.factors={{mine: {define_factor(correction_file, objects='jets', processes=['tt_b'])}}}"
    top_factor = "dilepton.factors.top={nominal: gen_pt_top / 100, processes: [tt_light]}"
    options = ("--set", "dilepton.models=[]", OBSERVABLES, factors, top_factor)
    cut = "dilepton.cuts.a=PV_npvs > 20 and ht > 400"
    assert run_tthcp("skim", "--datasets", datasets, *options, output="skim").status == 0
    assert run_tthcp("process", "--datasets", datasets, *options, output="rerun").status == 0
    skimmed_datasets = tmp_path / "skim/dilepton/skim/datasets.json"
    from_skim = run_tthcp("process", "--datasets", skimmed_datasets, *options, cut, "--chunksize", 150)
    file.unlink()
    rerun = run_tthcp("report", "--set", cut, "plots.observables=[]", output="rerun")
    assert (from_skim.status, rerun.status) == (0, 0)
    for dataset in ("sample_b", "sample_light"):
        support.assert_same_tables(from_skim.output, rerun.output, dataset)


@pytest.mark.filterwarnings("ignore:Missing cross-reference")
def test_nano_events_give_the_same_columns(branches, tmp_path):
    assignments = ["dilepton.models=[]", OBSERVABLES, "dilepton.columns=[nJet, gen_m_tt]"]
    processor = create_processor(settings_files.load(None, assignments))
    processor.tables = tmp_path / "dilepton"
    events = event_files.open_nano_events(event_files.write_rows(tmp_path / "a.root", branches))
    pickle.loads(pickle.dumps(processor)).process(events)
    table = support.read_table(tmp_path, "input")
    expected, _ = build_tables(branches, *assignments)
    np.testing.assert_array_equal(table["nJet"], ak.num(branches["Jet_pt"])[expected["row"]])
    for name in (*processor.settings.dilepton.observables, "nJet", "gen_m_tt"):
        np.testing.assert_allclose(table[name], expected[name], rtol=1e-6, err_msg=name)
